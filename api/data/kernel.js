// The code interpreter's kernel for JavaScript; interpreter.py describes the pipes. Cells run in
// V8's REPL mode, where `await` works at the top level and a later cell may declare a name again.
const fs = require('fs'), inspector = require('inspector'), net = require('net')
const readline = require('readline'), util = require('util'), vm = require('vm')

const [requests, events] = process.env.KERNEL_FDS.split(' ').map(Number)
delete process.env.KERNEL_FDS
delete process.env.KERNEL_SOURCE
const session = new inspector.Session()
session.connect()
const post = util.promisify(session.post.bind(session))
const HANDOVER = Symbol.for('kernel.value')
let interrupt = () => {}

function send(event) {
  const line = Buffer.from(JSON.stringify(event) + '\n')
  for (let at = 0; at < line.length;) at += fs.writeSync(events, line, at)
}

async function localValue(remote) {
  const { objectId, unserializableValue } = remote
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : remote.value
  await post('Runtime.callFunctionOn', {
    objectId,
    functionDeclaration: "function () { 'use strict'; globalThis[Symbol.for('kernel.value')] = this }",
  })
  return globalThis[HANDOVER]
}

function describe(value) {
  const event = { type: 'result', is_main_result: true }
  event.text = typeof value === 'string' ? value : util.inspect(value)
  if (Array.isArray(value) || value?.constructor === Object) {
    try {
      event.json = JSON.parse(JSON.stringify(value))
    } catch {} // It has a cycle or a BigInt, and the text must do.
  }
  return event
}

async function evaluate(expression) {
  const { result, exceptionDetails } = await post('Runtime.evaluate', {
    expression, replMode: true, awaitPromise: true, objectGroup: 'cell',
  })
  const value = await localValue(exceptionDetails?.exception ?? result)
  await post('Runtime.releaseObjectGroup', { objectGroup: 'cell' })
  if (exceptionDetails) throw value
  return value
}

async function serve({ code, env }) {
  const before = Object.keys(env).map(name => [name, process.env[name]])
  Object.assign(process.env, env)
  try {
    const interrupted = new Promise((_, reject) => { interrupt = reject })
    const value = await Promise.race([evaluate(code), interrupted])
    if (value !== undefined) send(describe(value))
  } catch (error) {
    const { name = 'Error', message = util.inspect(error), stack = '' } = Object(error)
    send({ type: 'error', name: String(name), value: String(message), traceback: String(stack) })
  }
  for (const [name, value] of before) {
    if (value === undefined) delete process.env[name]
    else process.env[name] = value
  }
  await Promise.all([process.stdout, process.stderr].map(
    stream => new Promise(resolve => stream.write('', resolve))))
  send({ type: 'end_of_execution' })
}

process.on('SIGINT', () => interrupt(new Error('the cell was interrupted')))
process.on('uncaughtException', error => console.error(error))
readline.createInterface({ input: new net.Socket({ fd: requests, writable: false }) })
  .on('line', line => serve(JSON.parse(line)))
  .on('close', () => process.exit())
