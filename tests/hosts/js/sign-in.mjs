// Signs in to the `dsh web` at the address in the argument, in two ways: with the token that it printed, as the person
// does, and with a cookie made from DSH's credentials file, as the agent's shell could. Prints the status of each.

import { createHash, createHmac } from 'node:crypto'
import { readFileSync } from 'node:fs'

const address = new URL(process.argv[2])
const statusWith = async (cookie) => (await fetch(address.origin, { headers: { cookie } })).status

const given = (await fetch(address, { redirect: 'manual' })).headers.get('set-cookie').split(';')[0]

const [, key] = /secret: "?([\w-]+)/.exec(readFileSync(`${process.env.HOME}/.dsh/.credentials.yaml`, 'utf8'))
const claims = { version: 1, authority: address.host, issuedAt: Date.now(), expiresAt: Date.now() + 60_000 }
const body = Buffer.from(JSON.stringify(claims)).toString('base64url')
const signature = createHmac('sha256', Buffer.from(key, 'base64url')).update(body).digest('base64url')
const made = `dsh-auth-${createHash('sha256').update(address.host).digest('base64url')}=v1.${body}.${signature}`

console.log(JSON.stringify({ person: await statusWith(given), shell: await statusWith(made) }))
