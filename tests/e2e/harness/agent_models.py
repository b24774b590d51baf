"""A stand-in for the three model APIs that has a coding agent write a file, run a command and
answer. Each call uses the same number of tokens, so that the meter can be checked."""
import itertools
import json

from .llm import event
from .origins import Reply

ANSWER = "all-done-42"
ACCOUNT = "account-of-the-host"
INPUT, CACHED, OUTPUT = 1000, 200, 50
OTHER_REPLIES = {"hello": {}, "count_tokens": {"input_tokens": 1},
                 "countTokens": {"totalTokens": 1}, "models": {"data": [], "models": []},
                 "check": {"accounts": [{"id": ACCOUNT, "workspace_backend_origin": "NO_CONSTRAINT",
                                         "account_routing_override": "NO_CONSTRAINT"}]}}


class AgentModel:
    """The handler of an Origin. `calls` has the requests that a model answered."""

    def __init__(self, path, command):
        self.path, self.command = str(path), command
        self.calls, self.serials = [], itertools.count()

    def __call__(self, request):
        name = request.path.replace(":", "/").split("/")[-1]
        answer = {"messages": self.anthropic, "responses": self.openai,
                  "generateContent": self.gemini, "streamGenerateContent": self.gemini}.get(name)
        if not answer:
            return Reply(200, OTHER_REPLIES[name]) if name in OTHER_REPLIES else Reply(404, {})
        self.calls.append(request)
        asked = json.loads(request.body)
        whole, events = answer(asked)
        if asked.get("stream") or name == "streamGenerateContent":
            return Reply(200, map(event, events), {"Content-Type": "text/event-stream"})
        return Reply(200, whole)

    def anthropic(self, asked):
        tools = [tool.get("name") for tool in asked.get("tools", [])]
        shell = {"command": self.command, "description": "Commit"}
        steps = []
        if "Bash" in tools:
            steps = [("Write", {"file_path": self.path, "content": "edited\n"}), ("Bash", shell)]
        elif "bash" in tools:
            steps = [("write", {"filePath": self.path, "content": "edited\n"}), ("bash", shell)]
        steps = steps[json.dumps(asked["messages"]).count('"type": "tool_result"'):]
        serial = next(self.serials)
        if steps:
            block = {"type": "tool_use", "id": f"toolu_{serial}", "name": steps[0][0], "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(steps[0][1])}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": ANSWER}
        usage = {"input_tokens": INPUT - CACHED, "cache_read_input_tokens": CACHED,
                 "output_tokens": OUTPUT}
        start = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "content": [],
                 "model": asked["model"], "usage": usage}
        whole = {**start, "content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn"}
        return whole, [
            {"type": "message_start", "message": start},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "usage": {"output_tokens": OUTPUT},
             "delta": {"stop_reason": "tool_use" if steps else "end_turn"}},
            {"type": "message_stop"}]

    def openai(self, asked):
        text = json.dumps(asked)
        patch = (f"apply_patch <<'END'\n*** Begin Patch\n*** Add File: {self.path}\n+edited\n"
                 "*** End Patch\nEND\n")
        done = sum(item.get("type", "").endswith("call_output") for item in asked["input"])
        steps = [patch, self.command][done:] if "exec_command" in text else []
        serial = next(self.serials)
        item = {"id": f"item_{serial}", "call_id": f"call_{serial}"}
        if not steps:
            item = {"id": item["id"], "type": "message", "role": "assistant",
                    "content": [{"type": "output_text", "text": ANSWER}]}
        elif '"name": "exec_command"' in text:
            item.update(type="function_call", name="exec_command",
                        arguments=json.dumps({"cmd": steps[0]}))
        else:
            item.update(type="custom_tool_call", name="exec",
                        input=f"text(await tools.exec_command({json.dumps({'cmd': steps[0]})}))")
        start = {"id": f"resp_{serial}", "object": "response", "model": asked["model"]}
        whole = {**start, "output": [item], "usage": {
            "input_tokens": INPUT, "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens": OUTPUT, "total_tokens": INPUT + OUTPUT}}
        return whole, [{"type": "response.created", "response": start},
                       {"type": "response.output_item.done", "output_index": 0, "item": item},
                       {"type": "response.completed", "response": whole}]

    def gemini(self, asked):
        steps = [{"name": "write_file", "args": {"file_path": self.path, "content": "edited\n"}},
                 {"name": "run_shell_command", "args": {"command": self.command}}]
        steps = steps[json.dumps(asked["contents"]).count('"functionResponse":'):]
        part = {"text": ANSWER}
        if steps and "run_shell_command" in json.dumps(asked.get("tools")):
            part = {"functionCall": steps[0]}
        elif asked.get("generationConfig", {}).get("responseMimeType") == "application/json":
            # The CLI asks a small model which model to use, and who speaks next.
            part = {"text": json.dumps({"reasoning": "", "complexity_reasoning": "",
                                        "complexity_score": 1, "model_choice": "flash",
                                        "next_speaker": "user"})}
        whole = {"candidates": [{"content": {"role": "model", "parts": [part]},
                                 "finishReason": "STOP"}],
                 "usageMetadata": {"promptTokenCount": INPUT, "cachedContentTokenCount": CACHED,
                                   "candidatesTokenCount": OUTPUT,
                                   "totalTokenCount": INPUT + OUTPUT}}
        return whole, [whole]
