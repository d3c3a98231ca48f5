// What the person reads in the terminal that DSH was started from. No model sees it.

/** @param {string} sentence */
export function warn(sentence) {
  process.stderr.write(`safe-workflow: ${sentence}\n`)
}

/** @param {unknown} cause */
export function messageOf(cause) {
  return cause instanceof Error ? cause.message : String(cause)
}
