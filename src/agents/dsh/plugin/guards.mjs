// The guards that this DSH process talks to, one for each workspace.
//
// The first connection to a guard claims the host's role, and stays open: the role is tied to it. It carries the
// person's answers and nothing that a model wrote. Each request for a tool call has a connection of its own, which is
// closed to cancel it.

import { Connection, Disconnected, Refusal } from './connection.mjs'
import { Dialogs } from './dialogs.mjs'
import { deadGuard, mountOf, refuseBypass } from './mounts.mjs'
import { Refusals } from './refusals.mjs'
import { warn } from './terminal.mjs'

/** @import { Hello, Replies, Settings } from './types.d.ts' */

/** A guard that has been stopped accepts connections, and never greets. */
const GREETING_MS = 10_000

/**
 * By socket. This outlives a reload of the plugin, since under `run` the role can be claimed only once.
 * @type {Map<string, Promise<Guard>>}
 */
const guards = new Map()

export class Guard {
  #socket

  /**
   * @param {string} socket
   * @param {Connection} host
   * @param {Hello} hello
   */
  constructor(socket, host, hello) {
    this.#socket = socket
    this.host = host
    this.hello = hello
    this.dialogs = new Dialogs(host, hello.mode === 'run')
    this.refusals = new Refusals(this)
  }

  /**
   * @template {keyof Replies} Op
   * @param {Op} op
   * @param {object} fields
   * @param {AbortSignal} signal
   */
  async request(op, fields, signal) {
    signal.throwIfAborted()
    const connection = new Connection(this.#socket)
    const cancel = () => connection.close()
    signal.addEventListener('abort', cancel)
    try {
      return await connection.request(op, fields)
    } catch (cause) {
      signal.throwIfAborted()
      throw cause instanceof Disconnected ? deadGuard(this.hello.workspace, this.hello.mode) : cause
    } finally {
      signal.removeEventListener('abort', cancel)
      connection.close()
    }
  }
}

/**
 * Fails with the fix unless all that DSH does in `directory` goes through a live guard.
 * @param {string} directory
 * @param {Settings} settings
 */
export async function guardOf(directory, settings) {
  const mount = await mountOf(directory)
  const named = await namedGuard(settings)
  const guard =
    named?.hello.workspace === mount.at
      ? named
      : await guardAt(mount.socket, settings).catch((cause) => {
          const mode = process.env.SAFE_WORKFLOW_SOCKET === mount.socket ? 'run' : 'mount'
          throw cause instanceof Disconnected ? deadGuard(mount.at, mode) : cause
        })
  await refuseBypass(mount.at)
  return guard
}

/**
 * The guard that the environment names, if it answers.
 * @param {Settings} settings
 */
export async function namedGuard(settings) {
  const socket = process.env.SAFE_WORKFLOW_SOCKET
  if (!socket) return undefined
  return guardAt(socket, settings).catch((cause) => {
    if (cause instanceof Disconnected) return undefined
    throw cause
  })
}

/** Gives up the role where it can be claimed again, so that a reload's settings take effect. */
export function releaseGuards() {
  for (const guard of guards.values()) {
    guard.then(({ hello, host }) => hello.mode === 'mount' && host.close()).catch(() => {})
  }
}

/**
 * @param {string} socket
 * @param {Settings} settings
 */
function guardAt(socket, settings) {
  const guard = guards.get(socket) ?? claim(socket, settings)
  guards.set(socket, guard)
  return guard
}

/**
 * @param {string} socket
 * @param {Settings} settings
 */
async function claim(socket, settings) {
  const host = new Connection(socket)
  host.onClose = () => guards.delete(socket)
  const timer = setTimeout(() => host.close(), GREETING_MS)
  try {
    const guard = new Guard(socket, host, await host.request('hello'))
    host.onEvent = (event) => guard.dialogs.hear(event)
    host.onClose = () => {
      guards.delete(socket)
      guard.dialogs.withdrawAll()
    }
    try {
      const { ignored } = await host.request('claim-host', settings)
      for (const sentence of ignored) warn(sentence)
      guard.dialogs.isHost = true
    } catch (cause) {
      // Without the role, as when DSH is another user than the guard, everything works but DSH's dialog.
      if (!(cause instanceof Refusal && cause.fields.code === 'denied')) throw cause
      warn(`${cause.fields.message}. The plugin's settings do not apply, and questions wait in \`safe-workflow watch\`.`)
    }
    return guard
  } catch (cause) {
    host.close()
    throw cause
  } finally {
    clearTimeout(timer)
  }
}
