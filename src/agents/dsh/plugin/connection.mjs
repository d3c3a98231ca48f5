// One connection to a guard: a JSON object a line. Results come in the order of the requests, with events between.

import { createConnection } from 'node:net'

/** @import { GuardEvent, Replies } from './types.d.ts' */

/** A refusal, in the shape that the guard gives its own. */
export class Refusal extends Error {
  /** @param {{ code: string, message: string, hint: string }} error */
  constructor({ code, message, hint }) {
    super(`${message}. ${hint}`)
    this.fields = { code, message, hint }
  }
}

/** The connection failed or ended before the result came. */
export class Disconnected extends Error {}

export class Connection {
  #socket
  /** @type {{ resolve(reply: any): void, reject(cause: Error): void }[]} */
  #awaited = []
  #partial = ''
  /** @type {(event: GuardEvent) => void} */
  onEvent = () => {}
  onClose = () => {}

  /** @param {string} path */
  constructor(path) {
    this.#socket = createConnection(path).setEncoding('utf8')
    this.#socket.on('data', (text) => this.#receive(String(text)))
    // `close` follows every error.
    this.#socket.on('error', () => {})
    this.#socket.on('close', () => {
      for (const { reject } of this.#awaited.splice(0)) reject(new Disconnected())
      this.onClose()
    })
  }

  /**
   * @template {keyof Replies} Op
   * @param {Op} op
   * @param {object} [fields]
   * @returns {Promise<Replies[Op]>}
   */
  request(op, fields) {
    return new Promise((resolve, reject) => {
      if (this.#socket.destroyed) throw new Disconnected()
      const line = JSON.stringify({ ...fields, op }, wellFormed)
      this.#awaited.push({ resolve, reject })
      this.#socket.ref().write(`${line}\n`)
    })
  }

  /** The guard cancels whatever it was doing for this connection. */
  close() {
    this.#socket.destroy()
  }

  /** @param {string} text */
  #receive(text) {
    const lines = (this.#partial + text).split('\n')
    this.#partial = lines.pop() ?? ''
    try {
      for (const line of lines) this.#dispatch(JSON.parse(line))
    } catch {
      this.close()
    }
    // An idle connection must not keep DSH from ending.
    if (this.#awaited.length === 0) this.#socket.unref()
  }

  /** @param {any} message */
  #dispatch(message) {
    if (message.event) this.onEvent(message)
    else if (message.error) this.#awaited.shift()?.reject(new Refusal(message.error))
    else this.#awaited.shift()?.resolve(message)
  }
}

/**
 * A model can write half of a surrogate pair, which is no Unicode text.
 * @param {string} _key
 * @param {unknown} value
 */
function wellFormed(_key, value) {
  return typeof value === 'string' ? value.toWellFormed() : value
}
