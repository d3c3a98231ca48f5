// The parts of DSH and of the guard's protocol that the plugin uses. Only the type checker reads this file.

export interface Session {
  id: string
  header: { cwd?: string; origin?: string }
}

export interface Agent {
  session: Session
  /** Gives the model a message, on which its turn goes on. */
  steer(message: Message): void
}

export interface Message {
  id: string
  role: string
  content: Block[]
  source?: { kind: string }
}

/** One tool call. `parent` is set on the calls that a `run_code` program makes. */
export interface Call {
  callId: string
  name: string
  arguments: unknown
  signal: AbortSignal
  agent?: Agent
  parent?: unknown
}

export interface Block {
  type: string
  text?: string
}

export type Admission = { kind: 'allow' | 'cancel' } | { kind: 'deny' | 'ask'; reason?: string }
export type Acceptance = { kind: 'accept'; content?: Block[]; value?: unknown } | { kind: 'block'; feedback: Block[] }
export type Outcome = 'allowed-once' | 'rejected' | 'cancelled' | 'unavailable'

export interface Command {
  name: string
  description: string
  input: { hint: string }
  handler(invocation: { agent: Agent; rawInput: string }): Promise<{ kind: 'success' | 'error'; text: string }>
}

export interface Services {
  approval: {
    request(ask: { agent: Agent; toolName: string; callId: string; reason: string; signal: AbortSignal }): Promise<Outcome>
    effectivePolicy(session: Session): 'ask' | 'never'
  }
  commands: { register(command: Command): void }
  connection: { browserAuth?: { secret?: unknown } }
  loader: { entries(): Iterable<{ options: { id: string; config?: unknown } }> }
  sandboxPolicy: { resolve(request: { session?: Session }): { mode: string } }
  systemPrompt: { section(section: { name: string; order: number; text: string }): void }
  workingDirectory: { get(session: Session): string }
}

export interface Events {
  'tools/pre-execute'(call: Call, next: () => Promise<Admission>): Promise<Admission>
  'tools/post-execute'(call: Call, result: { content: Block[] }, next: () => Promise<Acceptance>): Promise<Acceptance>
  'tools/result'(call: Call): void
  'agent/pre-step'(step: { agent: Agent; messages: Message[] }, next: () => Promise<unknown>): Promise<unknown>
  'agent/turn-stopping'(turn: { agent: Agent; signal: AbortSignal }): Promise<void>
  'session/event'(session: Session, event: { type: string; seq: number }): void
}

export interface Context {
  tools: {
    guard(veto: (call: Call) => string | undefined): void
    register(
      tool: Tool & {
        output: { schema: object; render(args: unknown, value: unknown): Block[] }
        execute(args: unknown, call: Call): Promise<unknown>
      },
    ): void
  }
  get<Name extends keyof Services>(name: Name): Services[Name] | undefined
  inject<Name extends keyof Services>(names: Name[], use: (scope: Pick<Services, Name>) => void): void
  on<Name extends keyof Events>(name: Name, listener: Events[Name], options?: { prepend: boolean }): void
  effect(start: () => () => void): void
}

export interface Tool {
  name: string
  description: string
  parameters: object
}

export interface Settings {
  stateDirName?: unknown
  approvalMode?: unknown
  autoCheckpoint?: unknown
  mutatingTools?: unknown
}

export interface Hello {
  workspace: string
  mode: 'run' | 'mount'
  tool: Tool
}

export interface Question {
  id: number
  topic: string
  summary: string
  callId?: string
  taskPattern?: string
  /** What asks has failed already, and passes if it is tried again after a yes. */
  retry?: boolean
}

export type GuardEvent =
  | { event: 'question'; question: Question; text: string }
  | { event: 'answered'; id: number; verdict: string }

/** The result of each request. */
export interface Replies {
  hello: Hello
  'claim-host': { ignored: string[] }
  call: object
  'before-tool': object
  'after-tool': { text: string | null }
  prompt: object
  'before-stop': { text: string | null }
  'session-event': object
  pending: { questions: Question[] }
  show: object
  answer: { answered: Question[]; pattern: string | null }
}
