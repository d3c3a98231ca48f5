// The guard believes this process when it relays an answer. These are ways into it that the agent's shell can reach.

import { randomBytes } from 'node:crypto'

import { warn } from './terminal.mjs'

/** @import { Context } from './types.d.ts' */

/** Made once, so that a reload of the plugin signs nobody out. */
const COOKIE_KEY = randomBytes(32)

/** @param {Context} ctx */
export function closeEntrances(ctx) {
  // DSH keeps the key that signs its browser's cookie in a file that its sandbox lets the shell read. With that key the
  // shell can connect to the web port as a browser and approve its own calls. Ours is only ever in memory.
  ctx.inject(['connection'], ({ connection: { browserAuth } }) => {
    if (Buffer.isBuffer(browserAuth?.secret)) browserAuth.secret = COOKIE_KEY
    else warn("this version of DSH signs browsers in differently. The agent's shell may be able to answer its dialogs.")
  })
  // Without a listener, this signal makes Node open its debugger.
  if (process.listenerCount('SIGUSR1') === 0) process.on('SIGUSR1', () => {})
}
