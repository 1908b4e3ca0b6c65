"""What the template tests render. tests/fixtures/templates.json holds the right results."""

SYSTEM = {"role": "system", "content": "Be brief. "}
QUESTION = {"role": "user", "content": ' What\'s "2 < 3" in 日本語?\n'}
ANSWER = {"role": "assistant", "content": "<think>\nEasy.\n</think>\n\nTrue."}
WEATHER = {
    "name": "get_weather",
    "description": "Gives the weather & wind",
    "parameters": {
        "type": "object",
        "properties": {
            "city": {"type": "string", "description": "Its name"},
            "days": {"type": "array", "description": "Which", "items": {"type": "integer"}},
            "unit": {
                "type": "string",
                "description": "Scale",
                "enum": ["°C", "°F"],
                "default": "°C",
            },
        },
        "required": ["city"],
    },
}
CALL = {"name": "get_weather", "arguments": {"city": "Zürich", "days": [1, 2.5], "exact": True}}
CONVERSATIONS = {
    "question": {"messages": [QUESTION]},
    "system": {"messages": [SYSTEM, QUESTION], "enable_thinking": False},
    "turns": {"messages": [SYSTEM, QUESTION, ANSWER, QUESTION]},
    "finished": {"messages": [QUESTION, ANSWER], "add_generation_prompt": False},
    "reasoning": {"messages": [QUESTION, {**ANSWER, "reasoning": "Hm.", "name": None}, QUESTION]},
    "parts": {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hi"}]}]},
    "documents": {"messages": [QUESTION], "documents": [{"doc_id": 1, "title": "A", "text": "b"}]},
    "tools": {
        "messages": [
            SYSTEM,
            QUESTION,
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [{"id": "abcdefghi", "type": "function", "function": CALL}],
            },
            {"role": "tool", "name": "get_weather", "tool_call_id": "abcdefghi", "content": "22"},
        ],
        "tools": [{"type": "function", "function": WEATHER}],
    },
}
VARIABLES = {
    **CONVERSATIONS["turns"],
    "people": [
        {"name": "bo", "age": 31, "pet": {"kind": "cat"}},
        {"name": "Al", "age": 25, "pet": {"kind": "dog"}},
        {"name": "cy", "age": 31},
    ],
    "mixed": {"b": [1, 2.5, None, True], "a": "é\n\"'\x01🦙", "items": {}, "c": []},
}


def without_dates(text, today):
    """Some templates print the day on which they run."""
    for style in ("%A, %B %d, %Y", "%d %B %Y", "%d %b %Y", "%B %d, %Y", "%Y-%m-%d"):
        text = text.replace(today.strftime(style), "TODAY")
    return text
