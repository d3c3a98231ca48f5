// Passes opencode's events to `safe-workflow hook`. A call runs only if the hook ends well.

import { execFile, spawnSync } from 'node:child_process'
import { readFileSync } from 'node:fs'

/**
 * @typedef {{ tool: string, sessionID: string, callID: string }} Call
 * @typedef {{ type: string, text?: string, synthetic?: boolean, reason?: string, sessionID: string }} Part
 * @typedef {{ agent?: string, model?: object, variant?: string }} Speaker
 * @typedef {{ reason?: string, hookSpecificOutput?: { additionalContext?: string } }} Answer
 * @typedef {{ type: string, properties: { part?: Part } }} BusEvent
 * @typedef {object} Sessions
 * @property {(request: object) => Promise<{ data?: { parentID?: string } }>} get
 * @property {(request: object) => Promise<unknown>} prompt
 */

/** @type {[string, ...string[]]} */
const [PROGRAM, ...ARGUMENTS] = JSON.parse(readFileSync(new URL('hook.json', import.meta.url), 'utf8'))

// The guard's own spelling of none, which was meant only for opencode's start.
if (process.env.npm_config_fetch_retries === '00') delete process.env.npm_config_fetch_retries

/**
 * @param {object} event
 * @returns {Promise<Answer>}
 */
function send(event) {
  return new Promise((resolve, reject) => {
    const { stdin } = execFile(PROGRAM, ARGUMENTS, (error, output, reason) => {
      if (error) reject(new Error(reason.trim() || `safe-workflow: the hook failed, so the call did not run: ${error.message}`))
      else resolve(output)
    })
    // A hook that has ended says why through its status.
    stdin?.on('error', () => {}).end(JSON.stringify(event))
  }).then((output) => JSON.parse(output || '{}'))
}

/** @param {{ client: { session: Sessions }, directory: string }} host */
export default async function plugin({ client, directory }) {
  /**
   * The sessions that a person has prompted, and so no sub-agent's.
   * @type {Map<string, Speaker>}
   */
  const prompted = new Map()
  /** @type {Promise<unknown>} */
  let reminded = Promise.resolve()
  const about = (/** @type {Call} */ { tool, callID }) => ({ tool_name: tool, tool_use_id: callID, cwd: directory })

  return {
    /**
     * @param {Speaker & { sessionID: string }} message
     * @param {{ parts: Part[] }} content
     */
    async 'chat.message'({ sessionID, agent, model, variant }, { parts }) {
      if (!prompted.has(sessionID) && (await client.session.get({ path: { id: sessionID } })).data?.parentID) return
      prompted.set(sessionID, { agent, model, variant })
      const prompt = parts.flatMap((part) => (part.type === 'text' && !part.synthetic ? [part.text] : [])).join('\n')
      await send({ hook_event_name: 'chat.message', prompt, cwd: directory }).catch(() => {})
    },

    /**
     * @param {Call} call
     * @param {{ args: unknown }} input
     */
    async 'tool.execute.before'(call, { args }) {
      await send({ hook_event_name: 'tool.execute.before', ...about(call), tool_input: args })
    },

    /**
     * @param {Call} call
     * @param {{ output?: string, content?: object[] }} result An MCP tool's has `content`.
     */
    async 'tool.execute.after'(call, result) {
      const answer = send({ hook_event_name: 'tool.execute.after', ...about(call) })
      const text = await answer.then((it) => it.hookSpecificOutput?.additionalContext, String)
      if (text && result.content) result.content.push({ type: 'text', text })
      else if (text) result.output = `${result.output ?? ''}\n${text}`
    },

    /**
     * opencode does not wait for this listener. So it blocks, and the reminder is there before the turn is over.
     * @param {{ event: BusEvent }} bus
     */
    async event({ event: { properties: { part } } }) {
      const speaker = part?.type === 'step-finish' && part.reason === 'stop' && prompted.get(part.sessionID)
      if (!speaker) return
      const { stdout } = spawnSync(PROGRAM, ARGUMENTS, { input: JSON.stringify({ hook_event_name: part.type }), encoding: 'utf8' })
      /** @type {Answer} */
      const { reason: text } = JSON.parse(stdout || '{}')
      const body = { ...speaker, parts: [{ type: 'text', text }] }
      if (text) reminded = client.session.prompt({ path: { id: part.sessionID }, body }).catch(() => {})
    },

    async dispose() {
      await reminded
    },
  }
}
