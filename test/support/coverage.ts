import { takeCoverage } from 'node:v8';
import { afterAll } from 'vitest';

// Vitest ends a worker with a signal, and Node then writes no coverage by itself.
afterAll(() => takeCoverage());
