// Connects DeepSeek Harness to the safe-workflow guard. The guard decides; this carries requests and answers.
//
// It fails closed. DSH runs on without a plugin whose `apply` throws, so the veto is installed first and nothing is
// thrown: whatever goes wrong, a call that the guard has not admitted runs only if it is known to change nothing.

import { readFile } from 'node:fs/promises'

import { describe, isHarmless, touchesFiles } from './calls.mjs'
import { slashCommand } from './command.mjs'
import { Refusal } from './connection.mjs'
import { closeEntrances } from './entrances.mjs'
import { guardOf, namedGuard, releaseGuards } from './guards.mjs'
import { messageOf, warn } from './terminal.mjs'

/** @import { Guard } from './guards.mjs' */
/** @import { Acceptance, Admission, Agent, Block, Call, Context, Message, Session, Settings } from './types.d.ts' */

export const name = 'safe-workflow'
export const inject = ['tools']

const TOOL = 'safe_workflow'
const PROMPT =
  `Before you change any file, start a contract with the ${TOOL} tool. ` +
  'When the work is done, verify and close it before you report success.'
/** Just before DSH's sections on its own tools. */
const PROMPT_ORDER = 990
/** The others are chatter in an audit log. */
const LOGGED_EVENTS = new Set(['turn/start', 'turn/end', 'permission/preset', 'sandbox/mode', 'approval/policy'])
/** A label shows less than this, and the socket takes it in any script. */
const PROMPT_CHARACTERS = 3000
const MAX_OUTCOMES = 10
const SETTINGS = ['stateDirName', 'approvalMode', 'autoCheckpoint', 'mutatingTools']

/**
 * @param {Context} ctx
 * @param {unknown} config
 */
export async function apply(ctx, config) {
  const plugin = new Plugin(ctx)
  try {
    plugin.listen()
    closeEntrances(ctx)
    await plugin.start(config)
  } catch (cause) {
    plugin.fault = `the plugin could not start (${messageOf(cause)}), so nothing may be changed. Tell the person.`
    warn(`the plugin could not start: ${messageOf(cause)}`)
    warn('If dsh-safe-workflow or a second copy of this plugin is installed, remove it with `dsh plugin remove`.')
  }
}

class Plugin {
  #ctx
  /** @type {Settings} */
  #settings = {}
  /** @type {WeakSet<Call>} */
  #admitted = new WeakSet()
  /** @type {WeakMap<Call, Guard>} */
  #guards = new WeakMap()
  /** Keeps the session's events in order. */
  #logged = Promise.resolve()
  /** @type {string | undefined} */
  fault

  /** @param {Context} ctx */
  constructor(ctx) {
    this.#ctx = ctx
  }

  listen() {
    const ctx = this.#ctx
    // Another plugin's listener can cut ours out of the chain, but cannot overrule this.
    ctx.tools.guard((call) => {
      if (this.#admitted.has(call) || isHarmless(call, this.#settings)) return undefined
      return `safe-workflow: ${this.fault ?? 'another plugin kept this call from the guard. Tell the person.'}`
    })
    ctx.on('tools/pre-execute', (call, next) => this.#before(call, next), { prepend: true })
    ctx.on('tools/post-execute', (call, result, next) => this.#after(call, result.content, next), { prepend: true })
    ctx.on('tools/result', (call) => {
      this.#guards.get(call)?.dialogs.end(call)
      this.#guards.get(call)?.refusals.end(call)
    })
    ctx.on('agent/pre-step', ({ agent, messages }, next) => this.#prompt(agent, messages).then(next))
    ctx.on('agent/turn-stopping', ({ agent, signal }) => this.#remind(agent, signal))
    ctx.on('session/event', (session, event) => this.#log(session, event))
    ctx.effect(() => releaseGuards)
  }

  /** @param {unknown} config */
  async start(config) {
    const ctx = this.#ctx
    // `run` loads its own copy of the plugin and disables the installed one, whose settings still count.
    const installed = [...(ctx.get('loader')?.entries() ?? [])].find(({ options }) => options.id === name)
    this.#settings = { ...Object(config ?? installed?.options.config) }
    // A misspelt setting was meant to tighten something.
    const unknown = Object.keys(this.#settings).find((key) => !SETTINGS.includes(key))
    if (unknown !== undefined) {
      const fault = `the plugin has no setting ${JSON.stringify(unknown)} (it has ${SETTINGS.join(', ')})`
      this.fault = `${fault}, so nothing may be changed. Tell the person.`
      return warn(`${fault}. Correct it in cordis.patch.yml, and restart DSH.`)
    }

    // The role is claimed now, before a model can run anything. A failure is reported when a tool needs the guard.
    const named = await namedGuard(this.#settings).catch(() => undefined)
    const guard = named ?? (await this.#guardOf(undefined).catch(() => undefined))
    ctx.tools.register({
      ...(guard?.hello.tool ?? JSON.parse(await readFile(new URL('tool.json', import.meta.url), 'utf8'))),
      output: { schema: { type: 'object' }, render: (_args, value) => [text(JSON.stringify(value))] },
      execute: (args, call) => this.#execute(args, call),
    })
    ctx.inject(['systemPrompt'], ({ systemPrompt }) => {
      systemPrompt.section({ name: `tool:${TOOL}`, order: PROMPT_ORDER, text: PROMPT })
    })
    ctx.inject(['commands'], ({ commands }) => {
      commands.register(slashCommand((agent) => this.#guardOf(agent.session)))
    })
  }

  /** @param {Session | undefined} session */
  #guardOf(session) {
    return guardOf(session?.header.cwd ?? process.cwd(), this.#settings)
  }

  /**
   * @param {Call} call
   * @param {() => Promise<Admission>} next
   * @returns {Promise<Admission>}
   */
  async #before(call, next) {
    // Nobody is asked about a call that another plugin refuses anyway.
    const admission = await next()
    if (this.fault || admission.kind === 'deny' || admission.kind === 'cancel') return admission
    const session = call.agent?.session
    try {
      const guard = await this.#guardOf(session)
      this.#guards.set(call, guard)
      guard.dialogs.begin(call, this.#dialogFor(call))
      const cwd = session && (this.#ctx.get('workingDirectory')?.get(session) ?? session.header.cwd)
      if (call.name !== TOOL) await guard.request('before-tool', { ...describe(call), cwd }, call.signal)
      await guard.refusals.begin(call)
    } catch (cause) {
      const isUnguarded = !this.#guards.has(call)
      if (isUnguarded && isHarmless(call, this.#settings)) return admission
      return { kind: 'deny', reason: call.name === TOOL ? asResult(cause) : attributed(cause) }
    }
    this.#admitted.add(call)
    return admission
  }

  /**
   * Missing in a sub-agent and with full access, where DSH rejects every request without asking anyone.
   * @param {Call} call
   */
  #dialogFor({ agent, name: toolName, callId, signal }) {
    const approval = this.#ctx.get('approval')
    if (!agent || approval?.effectivePolicy(agent.session) !== 'ask') return undefined
    return (/** @type {string} */ reason, /** @type {AbortSignal} */ withdrawn) =>
      approval.request({ agent, toolName, callId, reason, signal: AbortSignal.any([signal, withdrawn]) })
  }

  /**
   * @param {unknown} args
   * @param {Call} call
   */
  async #execute(args, call) {
    const session = call.agent?.session
    try {
      const guard = await this.#guardOf(session)
      const readOnly = this.#ctx.get('sandboxPolicy')?.resolve({ session }).mode === 'read-only'
      return await guard.request('call', { arguments: args, callId: call.callId, readOnly }, call.signal)
    } catch (cause) {
      throw new Error(asResult(cause), { cause })
    }
  }

  /**
   * @param {Call} call
   * @param {Block[]} content
   * @param {() => Promise<Acceptance>} next
   * @returns {Promise<Acceptance>}
   */
  async #after(call, content, next) {
    const guard = this.#guards.get(call)
    const outcomes = (await guard?.dialogs.finish(call)) ?? []
    const acceptance = await next()
    // Text would not reach the model from here. The guard keeps the refusals for the next call that ends.
    if (!guard || call.parent || call.signal.aborted || 'value' in acceptance) return acceptance

    const refusals = await guard.refusals
      .finish(call)
      // The guard's own tool has said by itself that the guard is gone.
      .catch((cause) => (this.#admitted.has(call) && call.name !== TOOL ? [attributed(cause)] : []))
    const omitted = outcomes.splice(MAX_OUTCOMES).length
    if (omitted > 0) outcomes.push(`${omitted} more questions were answered.`)
    const speaker = touchesFiles(call) ? name : `${name}, about a sub-agent or a background job`
    const lines = [...new Set([...refusals, ...outcomes.map((outcome) => `${speaker}: ${outcome}`)])]
    if (lines.length === 0) return acceptance
    const note = text(`\n${lines.join('\n')}`)
    if (acceptance.kind === 'block') return { ...acceptance, feedback: [...acceptance.feedback, note] }
    return { ...acceptance, content: [...(acceptance.content ?? content), note] }
  }

  /**
   * @param {Agent} agent
   * @param {Message[]} messages What its next step begins with.
   */
  async #prompt(agent, messages) {
    const blocks = messages.filter(({ source }) => source?.kind === 'user').flatMap(({ content }) => content)
    if (blocks.length === 0) return
    const words = blocks.map((block) => block.text ?? '').join('\n').slice(0, PROMPT_CHARACTERS)
    await this.#forTurn(agent, 'prompt', { text: words.toWellFormed() }, new AbortController().signal)
  }

  /**
   * @param {Agent} agent
   * @param {AbortSignal} signal
   */
  async #remind(agent, signal) {
    const reminder = (await this.#forTurn(agent, 'before-stop', {}, signal))?.text
    if (!reminder) return
    agent.steer({ id: crypto.randomUUID(), role: 'user', content: [text(reminder)], source: { kind: name } })
  }

  /**
   * A sub-agent's turn is a part of its parent's. With no guard, a turn goes on as it would without the plugin.
   * @template {'prompt' | 'before-stop'} Op
   * @param {Agent} agent
   * @param {Op} op
   * @param {object} fields
   * @param {AbortSignal} signal
   */
  async #forTurn({ session }, op, fields, signal) {
    if (session.header.origin === 'subagent') return undefined
    return this.#guardOf(session).then((guard) => guard.request(op, fields, signal)).catch(() => undefined)
  }

  /**
   * @param {Session} session
   * @param {{ type: string, seq: number }} event
   */
  #log(session, { type, seq }) {
    if (!LOGGED_EVENTS.has(type)) return
    const send = async () => {
      const { host } = await this.#guardOf(session)
      await host.request('session-event', { session: String(session.id), event: type, seq })
    }
    // With no guard there is no log to write to.
    this.#logged = this.#logged.then(send).catch(() => {})
  }
}

/** @param {string} words */
function text(words) {
  return { type: 'text', text: words }
}

/**
 * Tells the model who refuses, unless the guard's own words do.
 * @param {unknown} cause
 */
function attributed(cause) {
  const message = messageOf(cause)
  return message.startsWith(name) ? message : `${name}: ${message}`
}

/**
 * A refused `safe_workflow` call, as the guard words one.
 * @param {unknown} cause
 */
function asResult(cause) {
  const error = cause instanceof Refusal ? cause.fields : { code: 'io', message: messageOf(cause), hint: 'Try again.' }
  return JSON.stringify({ error })
}
