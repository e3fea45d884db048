"""A two-turn tool loop in each official SDK, written as its documentation has it. Each returns the final text."""

import json

import anthropic
import openai

from tests.support.pools import user

SYSTEM, QUESTION = "You report the weather.", "How warm is it?"
CALLS = [("weather", {"city": "Zürich 🌧"}), ("weather", {"city": 'Oslo, "Norway"'})]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string"}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "description": "The weather in a city.", "parameters": SCHEMA, "strict": True}
TOOLS = {
    "chat": [{"type": "function", "function": FUNCTION}],
    "responses": [{"type": "function"} | FUNCTION],
    "messages": [{"name": "weather", "description": FUNCTION["description"], "input_schema": SCHEMA}],
}


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Mild in {city}."


RESULTS = [weather(**arguments) for _, arguments in CALLS]


def openai_client(gateway):
    """It checks every reply against the SDK's types."""
    return openai.AsyncOpenAI(base_url=gateway.url + "/v1", _strict_response_validation=True, **gateway.sdk_options())


def anthropic_client(gateway):
    return anthropic.AsyncAnthropic(base_url=gateway.url, _strict_response_validation=True, **gateway.sdk_options())


async def chat_loop(gateway, model, stream):
    completions = openai_client(gateway).chat.completions
    messages = [{"role": "system", "content": SYSTEM}, user(QUESTION)]

    async def turn():
        request = {"model": model, "messages": messages, "tools": TOOLS["chat"]}
        if not stream:
            return (await completions.create(**request)).choices[0]
        async with completions.stream(**request) as events:
            return (await events.get_final_completion()).choices[0]

    first = await turn()
    assert first.finish_reason == "tool_calls"
    messages.append(first.message.model_dump(exclude_none=True))
    for call in first.message.tool_calls:
        result = weather(**json.loads(call.function.arguments))
        messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    last = await turn()
    assert last.finish_reason == "stop"
    return last.message.content


async def responses_loop(gateway, model, stream):
    responses, items = openai_client(gateway).responses, [user(QUESTION)]

    async def turn():
        request = {"model": model, "instructions": SYSTEM, "input": items, "tools": TOOLS["responses"], "store": False}
        if not stream:
            return await responses.create(**request)
        async with responses.stream(**request) as events:
            return await events.get_final_response()

    first = await turn()
    items += [item.model_dump(exclude_none=True, exclude={"parsed_arguments"}) for item in first.output]
    for call in [item for item in first.output if item.type == "function_call"]:
        result = weather(**json.loads(call.arguments))
        items.append({"type": "function_call_output", "call_id": call.call_id, "output": result})
    last = await turn()
    assert last.status == "completed"
    return last.output_text


async def messages_loop(gateway, model, stream):
    api, messages = anthropic_client(gateway).messages, [user(QUESTION)]

    async def turn():
        request = {"model": model, "system": SYSTEM, "messages": messages, "tools": TOOLS["messages"]}
        request |= {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}}
        if not stream:
            return await api.create(**request)
        async with api.stream(**request) as events:
            return await events.get_final_message()

    first = await turn()
    assert first.stop_reason == "tool_use"
    calls = [block for block in first.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": weather(**call.input)} for call in calls]
    messages += [{"role": "assistant", "content": first.content}, user(results)]
    last = await turn()
    assert last.stop_reason == "end_turn"
    return "".join(block.text for block in last.content if block.type == "text")


async def agents_loop(gateway, model, stream, api="OpenAIResponsesModel"):
    import agents  # slow to import, and few tests need it

    agents.set_tracing_disabled(True)
    model = getattr(agents, api)(model, gateway.openai())
    agent = agents.Agent("forecaster", instructions=SYSTEM, model=model, tools=[agents.function_tool(weather)])
    if not stream:
        return (await agents.Runner.run(agent, QUESTION, max_turns=2)).final_output
    run = agents.Runner.run_streamed(agent, QUESTION, max_turns=2)
    assert [event async for event in run.stream_events()]
    return run.final_output


async def agents_chat_loop(gateway, model, stream):
    return await agents_loop(gateway, model, stream, "OpenAIChatCompletionsModel")


LOOPS = {
    "chat": chat_loop,
    "responses": responses_loop,
    "messages": messages_loop,
    "agents": agents_loop,
    "agents_chat": agents_chat_loop,
}
