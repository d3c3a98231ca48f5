// Puts a guard's questions to the person through DSH's approval dialog.
//
// DSH can ask only on behalf of a running tool call. A question that names its call is shown on that call; one from
// the filesystem is shown on any. A question stays in the guard's queue all the while, so whoever answers first wins,
// and where DSH has nobody to ask it simply stays there.

import { warn } from './terminal.mjs'

/** @import { Connection } from './connection.mjs' */
/** @import { Call, GuardEvent, Outcome, Question } from './types.d.ts' */

/**
 * @typedef {(reason: string, signal: AbortSignal) => Promise<Outcome>} Ask
 *
 * @typedef {object} Running
 * @property {Ask | undefined} ask Missing where DSH would reject without asking anyone.
 * @property {Promise<void>} shown Settles once the call's dialogs, which come one at a time, are over.
 * @property {boolean} declined After one no, the person is spared the call's other dialogs.
 * @property {string[]} approved The task pattern of each question that got a yes.
 * @property {string[]} outcomes For the model.
 *
 * @typedef {object} Waiting
 * @property {Question} question
 * @property {string} text
 * @property {AbortController} withdrawn
 * @property {boolean} offered
 * @property {boolean} [announced]
 */

/** After this many yeses under one pattern in one call, the person is offered the whole pattern. */
const SERIES = 2

export class Dialogs {
  #host
  #sharesTerminal
  /** @type {Map<Call, Running>} */
  #running = new Map()
  /** @type {Map<number, Waiting>} */
  #waiting = new Map()
  isHost = false

  /**
   * @param {Connection} host
   * @param {boolean} sharesTerminal Whether the guard prints where DSH does, as under `run`.
   */
  constructor(host, sharesTerminal) {
    this.#host = host
    this.#sharesTerminal = sharesTerminal
  }

  /**
   * @param {Call} call
   * @param {Ask | undefined} ask
   */
  begin(call, ask) {
    this.#running.set(call, { ask, shown: Promise.resolve(), declined: false, approved: [], outcomes: [] })
    for (const waiting of this.#waiting.values()) if (!waiting.question.callId) this.#offer(waiting)
  }

  /**
   * Waits for the call's dialogs: a directory operation fails at once, so its question can outlast the tool.
   * @param {Call} call
   * @returns {Promise<string[]>} The answers that the tool could not wait for.
   */
  async finish(call) {
    const running = this.#running.get(call)
    if (!running || !this.isHost) return []
    // Every question that the tool raised arrives before this result.
    await this.#host.request('pending').catch(() => {})
    this.end(call)
    await running.shown
    return running.outcomes
  }

  /** @param {Call} call */
  end(call) {
    this.#running.delete(call)
  }

  /** @param {GuardEvent} event */
  hear(event) {
    if (event.event === 'question') {
      const waiting = { question: event.question, text: event.text, withdrawn: new AbortController(), offered: false }
      this.#waiting.set(event.question.id, waiting)
      if (!this.#offer(waiting)) this.#announce(waiting)
    } else if (event.event === 'answered') {
      this.#waiting.get(event.id)?.withdrawn.abort(event.verdict)
      this.#waiting.delete(event.id)
    }
  }

  withdrawAll() {
    for (const id of this.#waiting.keys()) this.hear({ event: 'answered', id, verdict: 'guard-exited' })
  }

  /** @param {Waiting} waiting */
  #offer(waiting) {
    const { callId } = waiting.question
    const found = [...this.#running].findLast(([call, { ask }]) => ask && (!callId || call.callId === callId))
    if (!found || waiting.offered) return false
    const [, running] = found
    waiting.offered = true
    this.#mark(waiting, true)
    running.shown = running.shown.then(() => this.#show(waiting, running))
    return true
  }

  /**
   * @param {Waiting} waiting
   * @param {Running} running
   */
  async #show(waiting, running) {
    const { question, text, withdrawn } = waiting
    const { id, topic, taskPattern: pattern } = question
    /** DSH shows a reason as one paragraph, in which the lines of a script would run together. */
    const ask = async (/** @type {string} */ reason) => {
      if (running.declined || withdrawn.signal.aborted) return undefined
      return running.ask?.(reason.replaceAll('\n', ' ↵\n'), withdrawn.signal).catch(() => undefined)
    }

    // A dialog covers the box in which the slash command would be typed, so a long series needs a way out of its own.
    const isSeries = topic === 'path' && running.approved.filter((earlier) => earlier === pattern).length === SERIES
    const offer = `This call goes on changing ${pattern}. Allow ALL of ${pattern} for the rest of this task?`
    const forTask = isSeries && (await ask(`${offer} Reject to be asked about each file.`)) === 'allowed-once'
    const shortcut = pattern ? `\nAfter a yes, /safe-workflow allow extends it to ${pattern} for this task.` : ''
    const outcome = forTask ? 'allowed-once' : await ask(text + shortcut)

    let approve = withdrawn.signal.reason === 'approved'
    if (outcome === 'allowed-once' || outcome === 'rejected') {
      approve = outcome === 'allowed-once'
      running.declined ||= !approve
      if (approve && pattern) running.approved.push(pattern)
      // It fails only if someone else has answered meanwhile.
      const answer = await this.#host.request('answer', { id, approve, forTask }).catch(() => undefined)
      if (!answer) return
    } else if (!withdrawn.signal.aborted) {
      this.#mark(waiting, false)
      if (!running.declined) this.#announce(waiting)
      return
    }
    const verdict = approve ? 'approved this, so try again' : 'did not approve this'
    if (question.retry) running.outcomes.push(`the person ${verdict}: ${question.summary.replace(/^Allow: /, '')}`)
  }

  /**
   * A question does not time out while it is before a person.
   * @param {Waiting} waiting
   * @param {boolean} shown
   */
  #mark({ question }, shown) {
    this.#host.request('show', { id: question.id, shown }).catch(() => {})
  }

  /**
   * The guard itself announces on its own terminal what nobody is shown.
   * @param {Waiting} waiting
   */
  #announce(waiting) {
    if (this.#sharesTerminal || waiting.announced) return
    waiting.announced = true
    const { id, summary } = waiting.question
    warn(`question ${id} waits: ${summary}\n  Answer with \`safe-workflow approve ${id}\` or \`safe-workflow deny ${id}\`.`)
  }
}
