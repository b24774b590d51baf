"""Calls models through the real SDKs, in every form, and then twice more on a spent budget."""
import anthropic
import openai

MESSAGES = [{"role": "user", "content": "Hi"}]
gpt = openai.OpenAI(base_url="https://openai.test/v1", api_key="none")
claude = anthropic.Anthropic(base_url="https://anthropic.test", api_key="none")


def chat(**options):
    return gpt.chat.completions.create(model="gpt", messages=MESSAGES, **options)


def message():
    return claude.messages.create(model="claude", max_tokens=50, messages=MESSAGES)


print(chat().choices[0].message.content)
print("".join(chunk.choices[0].delta.content for chunk in chat(stream=True)))
print(list(chat(stream=True, stream_options={"include_usage": True}))[-1].usage.total_tokens)
print(gpt.responses.create(model="gpt", input="Hi").output_text)
print(list(gpt.responses.create(model="gpt", input="Hi", stream=True))[-1].type)
print(message().content[0].text)
with claude.messages.stream(model="claude", max_tokens=50, messages=MESSAGES) as stream:
    print(stream.get_final_text())
print(gpt.embeddings.create(model="gpt", input="Hi").data[0].embedding)

for call, error in (chat, openai.RateLimitError), (message, anthropic.RateLimitError):
    try:
        call()
    except error as refusal:
        print(error.__module__, refusal.response.json()["error"])
