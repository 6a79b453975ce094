import { ByteBuffer } from '../core/byte-buffer.ts';

/** A piece of a reply that can be inspected and sent on by itself. */
export interface Frame {
  /** Exactly as received. */
  readonly bytes: Buffer;
  /** Its data. A comment in a stream has none. */
  readonly payload: Buffer | undefined;
}

/** One JSON value, Server-Sent Events, gRPC messages, or bytes that the gateway does not read. */
export type FramingKind = 'whole' | 'events' | 'grpc' | 'opaque';

/** Splits a reply into frames, whatever chunks it arrives in. `push` and `end` throw if it is malformed. */
export interface Framing {
  readonly kind: FramingKind;
  /** Bytes of a frame that is not complete yet. */
  readonly buffered: number;
  push(chunk: Buffer): Frame[];
  end(): Frame[];
  /** The frame's bytes with another payload. */
  replace(frame: Frame, payload: Buffer): Buffer;
}

const NO_FRAMES: Frame[] = [];

/** A plain reply is a stream of one frame. */
export class WholeFraming implements Framing {
  readonly #pending = new ByteBuffer();

  get kind(): FramingKind {
    return 'whole';
  }

  get buffered(): number {
    return this.#pending.length;
  }

  push(chunk: Buffer): Frame[] {
    this.#pending.push(chunk);
    return NO_FRAMES;
  }

  end(): Frame[] {
    const bytes = this.#pending.take();
    return [{ bytes, payload: bytes.length > 0 ? bytes : undefined }];
  }

  replace(_frame: Frame, payload: Buffer): Buffer {
    return payload;
  }
}

/** The reply of a declared route is not A2A, so each chunk is passed on unread. */
export const opaqueFraming: Framing = {
  kind: 'opaque',
  buffered: 0,
  push: (bytes) => [{ bytes, payload: undefined }],
  end: () => NO_FRAMES,
  replace: ({ bytes }) => bytes,
};
