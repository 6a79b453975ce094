import { setFlagsFromString } from 'node:v8';

/**
 * Turns off V8's pretenuring. If most objects from one allocation site survive a collection, as they do in the first
 * burst of calls, V8 allocates all later ones in the old generation. Each of them then keeps its call's other objects
 * alive until a full collection.
 */
export function disablePretenuring(): void {
  setFlagsFromString('--no-allocation-site-pretenuring');
}
