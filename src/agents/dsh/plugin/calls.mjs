// What DSH's tools do, as far as their names and arguments tell.

/** @import { Call, Settings } from './types.d.ts' */

/** The argument that names each file tool's file. */
const PATH_ARGUMENTS = new Map([
  ['read', 'file_path'],
  ['read_image', 'file_path'],
  ['write', 'file_path'],
  ['edit', 'file_path'],
  ['str_replace_editor', 'path'],
])

/** The argument that holds what each tool runs. */
const CODE_ARGUMENTS = new Map([
  ['bash', 'command'],
  ['pwsh', 'command'],
  ['run_code', 'code'],
  ['terminal_send', 'text'],
])

/** Tools that change things, beside those that the guard knows by name. */
const MUTATING = new Set(['run_code', 'terminal_send', 'create_worktree', 'cordis_run'])

/** All that may run with no guard. A sub-agent's own calls come here in their turn. */
const HARMLESS = new Set(
  `read read_image glob grep web_fetch web_search skill present todo_write ask_user_question exit_plan_mode
   get_goal create_goal update_goal job_list job_output job_kill terminal_list terminal_read terminal_close
   subagent subagent_fork list_agents wait_agent interrupt_agent send_message working_directory`.split(/\s+/),
)

/** The harmless tools that read the workspace. */
const READING = new Set(['read', 'read_image', 'glob', 'grep'])

/** How much of an unknown tool's arguments a person is shown. */
const SHOWN_CHARACTERS = 2000

/** A larger edit is not shown, so that the request stays within the socket's limit however it is escaped. */
const EDIT_CHARACTERS = 100_000

/**
 * The fields of `before-tool` that come from the call.
 * @param {Call} call
 */
export function describe(call) {
  const path = argument(call, PATH_ARGUMENTS.get(call.name))
  const code = argument(call, CODE_ARGUMENTS.get(call.name))
  return {
    tool: call.name,
    callId: call.callId,
    paths: path ? [path] : [],
    command: code ?? (path ? undefined : abridged(call.arguments)),
    edit: path ? edit(call) : undefined,
    mutating: isView(call) ? false : MUTATING.has(call.name) || undefined,
  }
}

/**
 * @param {Call} call
 * @param {Settings} settings
 */
export function isHarmless(call, { mutatingTools }) {
  const isListed = [mutatingTools].flat().some((tool) => String(tool).toLowerCase() === call.name.toLowerCase())
  return !isListed && (HARMLESS.has(call.name) || isView(call))
}

/**
 * Whether the call itself can be refused a file. One that only starts agents or waits for them cannot.
 * @param {Call} call
 */
export function touchesFiles({ name }) {
  return READING.has(name) || !(HARMLESS.has(name) || name === 'workflow')
}

/**
 * What a file tool will write, if its arguments tell.
 * @param {Call} call
 */
function edit(call) {
  const first = (/** @type {string[]} */ ...names) => names.map((name) => argument(call, name)).find((text) => text !== undefined)
  const [old, written] = [first('old_string', 'old_str'), first('new_string', 'new_str', 'content', 'file_text')]
  const fits = written !== undefined && written.length + (old?.length ?? 0) <= EDIT_CHARACTERS
  return fits ? { old: old && whole(old), new: whole(written) } : undefined
}

/**
 * Half of a surrogate pair would make the whole request invalid.
 * @param {string} text
 */
function whole(text) {
  return Buffer.from(text).toString()
}

/** @param {Call} call */
function isView(call) {
  return call.name === 'str_replace_editor' && argument(call, 'command') === 'view'
}

/**
 * @param {Call} call
 * @param {string | undefined} name
 */
function argument(call, name) {
  const value = name && Object(call.arguments)[name]
  return typeof value === 'string' ? value : undefined
}

/** @param {unknown} value */
function abridged(value) {
  const text = JSON.stringify(value ?? {})
  const rest = text.length - SHOWN_CHARACTERS
  return rest > 0 ? `${text.slice(0, SHOWN_CHARACTERS)}… (${rest} more characters)` : text
}
