// Whether a directory is guarded. Only the mount table can say: a guard's socket may answer while its mount is in
// another process's namespace.

import { readFile, realpath, stat } from 'node:fs/promises'

import { Refusal } from './connection.mjs'

/**
 * The guard's mount that `directory` lies in. Its source is the path of the guard's socket.
 * @param {string} directory
 * @returns {Promise<{ at: string, source: string }>}
 */
export async function mountOf(directory) {
  // Nothing can be resolved on a dead mount.
  const real = await realpath(directory).catch(() => directory)
  const table = (await readFile('/proc/self/mountinfo', 'utf8')).trimEnd().split('\n').map(parse)
  const top = table.findLast(({ at }) => contains(at, real))
  if (top?.type === 'fuse.safe-workflow') return top
  const start = `safe-workflow -C ${quoted(real)}`
  throw refusal(
    `no guard is running for ${real}, so nothing may be changed there`,
    process.env.SAFE_WORKFLOW_SOCKET
      ? `Ask the person to open the guarded workspace, or to restart DSH with \`${start} run -- dsh web\`.`
      : `Ask the person to restart DSH with \`${start} run -- dsh web\`, or to run \`${start} mount\`.`,
  )
}

/**
 * A process that entered the workspace before it was mounted is still in the real directory, and so is every relative
 * path that it opens.
 * @param {string} workspace
 */
export async function refuseBypass(workspace) {
  if (!contains(workspace, process.cwd())) return
  const [inside, mounted] = await Promise.all([stat('.').catch(() => undefined), stat(workspace)])
  if (inside?.dev === mounted.dev) return
  throw refusal(
    `DSH entered ${process.cwd()} before this guard was mounted, so its working directory bypasses the guard`,
    `Ask the person to run \`cd ${quoted(process.cwd())}\` in their shell, and then to start DSH again.`,
  )
}

/**
 * @param {string} workspace
 * @param {'run' | 'mount'} mode
 */
export function deadGuard(workspace, mode) {
  const start = `safe-workflow -C ${quoted(workspace)}`
  // A guard's flags end with it, and a process that was in its mount stays in the dead one.
  const fix =
    mode === 'run'
      ? `and to restart DSH under it: \`${start} run FLAGS -- dsh web\``
      : `\`${start} mount FLAGS\`, and then to restart DSH`
  return refusal(
    `the guard of ${workspace} does not answer, so nothing may be changed there`,
    `Ask the person to start the guard again with the same flags as before, ${fix}.`,
  )
}

/**
 * @param {string} message
 * @param {string} hint
 */
function refusal(message, hint) {
  return new Refusal({ code: 'no_guard', message, hint })
}

/** @param {string} line */
function parse(line) {
  const fields = line.split(' ').map(unescaped)
  const [type = '', source = ''] = fields.slice(fields.indexOf('-', 6) + 1)
  return { at: fields[4] ?? '', type, source }
}

/** @param {string} field */
function unescaped(field) {
  return field.replaceAll(/\\([0-7]{3})/g, (_, octal) => String.fromCodePoint(Number.parseInt(octal, 8)))
}

/**
 * @param {string} directory
 * @param {string} path
 */
function contains(directory, path) {
  return directory === '/' || `${path}/`.startsWith(`${directory}/`)
}

/** @param {string} word */
function quoted(word) {
  return /^[\w/.+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`
}
