// Which tool result gets each of the guard's refusals.
//
// The guard hands a refusal out once, and cannot tell agents apart: they share DSH's process. So it goes to the agent
// whose call was running. If several were, each gets it and is told so. If none was, it is a background job's, and goes
// to the next call that ends.

import { touchesFiles } from './calls.mjs'

/** @import { Guard } from './guards.mjs' */
/** @import { Call } from './types.d.ts' */

const SHARED = 'Another agent ran a tool at the same time, so some of these may be its own.'

export class Refusals {
  #guard
  /**
   * The running calls that can cause one, with the texts that are kept for each.
   * @type {Map<Call, string[]>}
   */
  #running = new Map()

  /** @param {Guard} guard */
  constructor(guard) {
    this.#guard = guard
  }

  /** @param {Call} call It has been admitted. */
  async begin(call) {
    if (call.parent || !touchesFiles(call)) return
    const others = [...this.#running.keys()].filter(({ agent }) => agent !== call.agent)
    // What has been refused so far is not this call's doing.
    if (others.length > 0) await this.#deal(call, [...this.#running])
    this.#running.set(call, [])
  }

  /**
   * @param {Call} call
   * @returns {Promise<string[]>} For its result.
   */
  async finish(call) {
    const own = this.#running.get(call) ?? []
    const suspects = [...this.#running].filter(([other]) => other !== call)
    if (this.#running.delete(call) || suspects.length === 0) suspects.push([call, own])
    await this.#deal(call, suspects)
    return own
  }

  /** @param {Call} call */
  end(call) {
    this.#running.delete(call)
  }

  /**
   * Gives what is new to each agent's last call among `suspects`.
   * @param {Call} call
   * @param {[Call, string[]][]} suspects
   */
  async #deal({ name, callId, signal }, suspects) {
    const { text } = await this.#guard.request('after-tool', { tool: name, callId }, signal)
    if (!text) return
    const byAgent = new Map(suspects.map(([{ agent }, texts]) => [agent, texts]))
    for (const texts of byAgent.values()) texts.push(byAgent.size > 1 ? `${text}\n${SHARED}` : text)
  }
}
