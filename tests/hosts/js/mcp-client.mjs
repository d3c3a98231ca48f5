// The official MCP client, connected to the command in the arguments. Each line of input is one step, and gets one
// line of output.

import { createRequire } from 'node:module'
import { createInterface } from 'node:readline'

const load = createRequire(`${process.env.TEST_TOOLS}/hosts/`)
const { Client } = load('@modelcontextprotocol/sdk/client/index.js')
const { StdioClientTransport } = load('@modelcontextprotocol/sdk/client/stdio.js')

const [command, ...args] = process.argv.slice(2)
const client = new Client({ name: 'test', version: '1' })
await client.connect(new StdioClientTransport({ command, args, env: process.env }))

let background
const steps = {
  list: async () => ({ server: client.getServerVersion(), ...(await client.listTools()) }),
  async call(request) {
    const progress = []
    const result = await client.callTool(request, undefined, { onprogress: ({ message }) => progress.push(message) })
    return { ...result, progress }
  },
  begin(request) {
    background = new AbortController()
    client.callTool(request, undefined, { signal: background.signal }).catch(() => {})
  },
  cancel: () => background.abort(),
}

for await (const line of createInterface({ input: process.stdin })) {
  const [step, request] = JSON.parse(line)
  try {
    console.log(JSON.stringify((await steps[step](request)) ?? {}))
  } catch (error) {
    console.log(JSON.stringify({ thrown: error.message }))
  }
}
await client.close()
