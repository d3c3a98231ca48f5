// A DSH plugin that stands in for the person at the screen. It hands each approval dialog to the test, and types the
// slash commands that the test dictates.

export const name = 'person'
export const inject = ['commands']

async function post(path, body, signal) {
  const response = await fetch(process.env.DEEPSEEK_BASE_URL + path, { method: 'POST', body: JSON.stringify(body), signal })
  return response.json()
}

export function apply(ctx) {
  const left = new AbortController()
  ctx.effect(() => () => left.abort())
  let agent
  async function type() {
    let shown = null
    for (;;) {
      const line = await post('/keyboard', shown, left.signal)
      shown = (await ctx.commands.execute(agent, line, [], left.signal)).result
    }
  }
  ctx.on('tools/pre-execute', (call, next) => {
    if (!agent) type().catch(() => {})
    agent ??= call.agent
    return next()
  })
  ctx.on('approval/request', ({ toolName, reason, signal }) => post('/dialog', { toolName, reason }, signal))
}
