// The slash command. Only a person can type it, so it speaks on the host's connection.

import { messageOf } from './terminal.mjs'

/** @import { Guard } from './guards.mjs' */
/** @import { Agent, Command } from './types.d.ts' */

const USAGE = 'allow [ID] | approve ID | deny ID'

/**
 * @param {(agent: Agent) => Promise<Guard>} guardFor
 * @returns {Command}
 */
export function slashCommand(guardFor) {
  return {
    name: 'safe-workflow',
    description: "List the guard's waiting questions, or answer one. `allow` holds for the rest of this task",
    input: { hint: `[${USAGE}]` },
    async handler({ agent, rawInput }) {
      try {
        return { kind: 'success', text: await obey(await guardFor(agent), rawInput.trim()) }
      } catch (cause) {
        return { kind: 'error', text: messageOf(cause) }
      }
    },
  }
}

/**
 * @param {Guard} guard
 * @param {string} input
 */
async function obey({ host }, input) {
  if (input === '') {
    const { questions } = await host.request('pending')
    return questions.map(({ id, summary }) => `${id}: ${summary}`).join('\n') || 'No question is waiting.'
  }
  const [, verb, id] = /^(allow|approve|deny)(?:\s+(\d{1,15}))?$/.exec(input) ?? []
  if (!verb || (verb !== 'allow' && !id)) throw new Error(`Usage: /safe-workflow [${USAGE}]`)
  const answer = { id: id && Number(id), approve: verb !== 'deny', forTask: verb === 'allow' }
  const { answered, pattern } = await host.request('answer', answer)
  if (verb === 'allow') {
    const patterns = new Set(pattern ? [pattern] : answered.map(({ taskPattern }) => taskPattern))
    return `Allowed for the rest of this task: ${[...patterns].join(', ')}`
  }
  const approved = answered[0]?.topic === 'read' ? 'Approved for that check until the task ends' : 'Approved once'
  return `${verb === 'deny' ? 'Denied' : approved}: ${answered[0]?.summary}`
}
