from gateway import Gateway, hooks
from gateway.testing import ScriptedModel, call

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


async def test_text_is_read_and_edited_as_a_string_and_in_parts():
    questions = []

    @hooks.before_model
    async def shout(request, ctx):
        questions.append(request.question)
        request.edit_text(str.upper)

    def echo() -> str:
        return "result"

    model = ScriptedModel(call("echo"), "Done.")
    messages = [
        {"role": "user", "content": "first"},
        {"role": "assistant", "content": "answer"},
        {"role": "user", "content": [{"type": "text", "text": "second"}, IMAGE]},
    ]
    async with Gateway([echo], hooks=[shout], upstream=model) as gateway:
        async for _ in gateway.run(messages=messages):
            pass
    sent = [message["content"] for message in model.requests[1]["messages"]]
    assert sent == ["FIRST", "ANSWER", [{"type": "text", "text": "SECOND"}, IMAGE], None, "RESULT"]
    assert questions == ["second", "second"]
