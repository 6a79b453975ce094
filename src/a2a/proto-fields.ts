import type { ProtoField } from './protobuf.ts';

type Type = ProtoField['type'];

export const one = (name: string, type: Type = 'string'): ProtoField => ({ name, type });
export const many = (name: string, type: Type = 'string'): ProtoField => ({ name, type, repeated: true });
export const map = (name: string, type: Type = 'string'): ProtoField => ({ name, type, map: true });
