"""The chats that a template is tried on. Each of their words starts with `words.MARK`."""

from datetime import datetime
from typing import Any, NamedTuple

USER, SYSTEM, ANSWER, TOOL, RESULT = "qzuser1", "qzsystem1", "qzanswer1", "qztool1", "qzresult1"


class Chat(NamedTuple):
    label: str
    system: bool = False
    exchanges: int = 0  # before the last message
    tools: bool = False
    called: bool = False  # it ends with a tool's result
    thinking: bool | None = None
    parts: bool = False  # each message is a list of parts, as multimodal templates expect
    said: str | None = None  # in place of every text and the tool's name
    date: datetime = datetime(2025, 6, 15, 12)  # fixed, so that no verdict depends on the box's clock

    def messages(self) -> list[dict[str, Any]]:
        def turn(role: str, text: str, **more: object) -> dict[str, Any]:
            text = self.said or text
            return {"role": role, "content": [{"type": "text", "text": text}] if self.parts else text, **more}

        found = [turn("system", SYSTEM)] if self.system else []
        for _ in range(self.exchanges):
            found += [turn("user", USER), turn("assistant", ANSWER)]
        found.append(turn("user", USER))
        if self.called:
            name = self.said or TOOL
            call = {
                "id": "qzcall123",
                "type": "function",
                "function": {"name": name, "arguments": {"qzkey": 1}},
            }
            found += [
                turn("assistant", ANSWER, tool_calls=[call]),
                turn("tool", RESULT, name=name, tool_call_id=call["id"]),
            ]
        return found

    def tool_list(self) -> list[dict[str, Any]] | None:
        properties = {"qzkey": {"type": "integer", "description": "qzabout"}}
        parameters = {"type": "object", "properties": properties, "required": ["qzkey"]}
        function = {
            "name": self.said or TOOL,
            "description": self.said or "qzabout",
            "parameters": parameters,
        }
        return [{"type": "function", "function": function}] if self.tools else None


SIMPLE = Chat("one message")
FULL = Chat("a tool's result", system=True, exchanges=1, tools=True, called=True)
PLAIN = (
    SIMPLE,
    Chat("a system prompt", system=True),
    Chat("earlier turns", exchanges=2),
    Chat("tools", tools=True),
    FULL,
    Chat("thinking on", thinking=True),
    Chat("thinking off", thinking=False),
    Chat("a message in parts", parts=True),
)
LONG = SIMPLE._replace(label="a chat of 50 exchanges", exchanges=50)
LATE = SIMPLE._replace(label="the year 2099", date=datetime(2099, 12, 31, 23, 59))
