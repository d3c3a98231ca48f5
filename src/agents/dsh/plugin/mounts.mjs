// Whether a directory is guarded. Only the mount table can say: a guard's socket may answer while its mount is in
// another process's namespace. The program that wrote this package reads the table for the plugin.

import { execFileSync } from 'node:child_process'
import { readFileSync } from 'node:fs'
import { realpath, stat } from 'node:fs/promises'

import { Refusal } from './connection.mjs'
import { messageOf } from './terminal.mjs'

/**
 * The guard's mount that `directory` lies in.
 * @param {string} directory
 */
export async function mountOf(directory) {
  // Nothing can be resolved on a dead mount.
  const real = await realpath(directory).catch(() => directory)
  const mount = findMount(real)
  if (mount) return mount
  const start = `safe-workflow -C ${quoted(real)}`
  throw refusal(
    `no guard is running for ${real}, so nothing may be changed there`,
    process.env.SAFE_WORKFLOW_SOCKET
      ? `Ask the person to open the guarded workspace, or to restart DSH with \`${start} run -- dsh web\`.`
      : `Ask the person to restart DSH with \`${start} run -- dsh web\`, or to run \`${start} mount\`.`,
  )
}

/**
 * This blocks for the moment that it takes, so that the last event of a session is logged before DSH exits.
 * @param {string} directory
 * @returns {{ at: string, socket: string } | null}
 */
function findMount(directory) {
  try {
    const program = JSON.parse(readFileSync(new URL('program.json', import.meta.url), 'utf8'))
    const output = execFileSync(program, ['--find-mount', directory], { cwd: '/', stdio: 'pipe', timeout: 30_000 })
    return JSON.parse(String(output))
  } catch (cause) {
    throw refusal(
      `the plugin cannot ask safe-workflow whether ${directory} is guarded (${messageOf(cause)}), so nothing may be changed`,
      'Ask the person to run `safe-workflow setup dsh` again, and then to restart DSH.',
    )
  }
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
  // A new guard does not remember the old one's flags, and DSH stays in the dead mount until it is restarted.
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
