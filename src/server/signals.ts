/** Resolves at the first SIGTERM or SIGINT. `hurry` aborts on Ctrl-C, and on any second signal. */
export function stopSignal(): Promise<{ readonly signal: string; readonly hurry: AbortSignal }> {
  const hurry = new AbortController();
  let received = false;
  return new Promise((resolve) => {
    for (const signal of ['SIGTERM', 'SIGINT'] as const) {
      process.on(signal, () => {
        if (received || signal === 'SIGINT') hurry.abort();
        received = true;
        resolve({ signal, hurry: hurry.signal });
      });
    }
  });
}

/** Listens for SIGHUP. Returns a function that sets the handler, and calls it at once if a signal was missed. */
export function hangUpSignal(): (handler: () => void) => void {
  let missed = false;
  let onSignal = (): void => {
    missed = true;
  };
  // Log rotation scripts send SIGUSR1, on which Node would otherwise open its debugger to any local user.
  for (const signal of ['SIGHUP', 'SIGUSR1']) process.on(signal, () => onSignal());
  return (handler) => {
    onSignal = handler;
    if (missed) handler();
  };
}
