/** A hint for a word that is not one of `known`: the nearest one, or else the list. */
export function didYouMean(word: string, known: readonly string[]): string {
  const [nearest] = known
    .map((candidate) => ({ candidate, distance: editDistance(word.toLowerCase(), candidate.toLowerCase()) }))
    .filter(({ distance }) => distance <= Math.min(2, word.length / 3 + 1))
    .toSorted((a, b) => a.distance - b.distance);
  if (nearest) return `did you mean ${nearest.candidate}?`;
  if (known.length === 0) return 'there are none';
  return `expected one of ${known.slice(0, 30).join(', ')}${known.length > 30 ? ', ...' : ''}`;
}

function editDistance(a: string, b: string): number {
  let above = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let row = 0; row < a.length; row++) {
    const current = [row + 1];
    for (let column = 0; column < b.length; column++) {
      const replace = (above[column] ?? 0) + (a[row] === b[column] ? 0 : 1);
      current.push(Math.min(replace, (above[column + 1] ?? 0) + 1, (current[column] ?? 0) + 1));
    }
    above = current;
  }
  return above[b.length] ?? 0;
}
