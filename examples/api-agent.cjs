// A small agent: a model solves a task by running shell commands in a sandbox of `yett api`.
//
//   yett api --allow pypi        # then, with the variables that it prints:
//   npm install e2b
//   ANTHROPIC_API_KEY=... node api-agent.cjs MODEL 'Find the 1000th prime'
//
// The model's key stays in this process. Its commands reach only what `yett api` allows.
const {Sandbox, CommandExitError} = require('e2b')

const MOST_TURNS = 20
const MOST_OUTPUT = 10_000
const shell = {
  name: 'shell',
  description: 'Runs a bash command in a sandbox. Files persist between commands.',
  input_schema: {type: 'object', properties: {command: {type: 'string'}}, required: ['command']},
}

async function ask(model, messages) {
  const base = process.env.ANTHROPIC_BASE_URL ?? 'https://api.anthropic.com'
  const response = await fetch(`${base}/v1/messages`, {
    method: 'POST',
    headers: {
      'content-type': 'application/json',
      'anthropic-version': '2023-06-01',
      'x-api-key': process.env.ANTHROPIC_API_KEY,
    },
    body: JSON.stringify({model, max_tokens: 4096, tools: [shell], messages}),
  })
  if (!response.ok) throw new Error(`the model answered ${response.status}: ${await response.text()}`)
  return (await response.json()).content
}

async function run(sandbox, command) {
  console.log(`$ ${command}`)
  const result = await sandbox.commands.run(command).catch(error => {
    if (error instanceof CommandExitError) return error
    throw error
  })
  return `${(result.stdout + result.stderr).slice(-MOST_OUTPUT)}(exit status ${result.exitCode})`
}

async function solve(sandbox, model, task) {
  const messages = [{role: 'user', content: task}]
  for (let turn = 0; turn < MOST_TURNS; turn++) {
    const content = await ask(model, messages)
    const results = []
    for (const call of content.filter(block => block.type === 'tool_use'))
      results.push({type: 'tool_result', tool_use_id: call.id,
                    content: await run(sandbox, call.input.command)})
    if (!results.length) return content.map(block => block.text ?? '').join('')
    messages.push({role: 'assistant', content}, {role: 'user', content: results})
  }
  throw new Error(`no answer after ${MOST_TURNS} turns`)
}

async function main(model, task) {
  if (!task) throw new Error('usage: node api-agent.cjs MODEL TASK')
  const sandbox = await Sandbox.create({timeoutMs: 15 * 60_000})
  try {
    console.log(await solve(sandbox, model, task))
  } finally {
    await sandbox.kill()
  }
}

main(...process.argv.slice(2)).catch(error => {
  console.error(error.message)
  process.exit(1)
})
