"""Embeds, reranks, decides and chats through one address: python several_models.py QUESTION [URL]

Start the server first: slotwise --models-preset examples/several_models.ini
"""

import sys

import httpx2
import numpy as np

NOTES = [
    "Refunds reach the customer's card within five working days.",
    "The office is closed on public holidays.",
    "Passwords can be reset from the login page.",
    "Invoices are sent on the first day of each month.",
]
question, url = [*sys.argv[1:], "http://localhost:9931"][:2]


def ask(route: str, **body: object) -> dict:
    return httpx2.post(f"{url}/v1/{route}", json=body, timeout=600).raise_for_status().json()


asked, *notes = (item["embedding"] for item in ask("embeddings", model="embed", input=[question, *NOTES])["data"])
nearest = [NOTES[index] for index in np.argsort(np.dot(notes, asked))[-3:]]
note = nearest[ask("rerank", model="rerank", query=question, documents=nearest)["results"][0]["index"]]
print("Note:", note)

teams = {"billing": "Payments, invoices and refunds", "technical": "Logins, bugs and outages"}
team = {"type": "choice", "instructions": "Which team should handle this ticket?", "criteria": teams}
print("Team:", ask("systemone", model="chat", state=question, questions={"team": team})["answers"]["team"]["choice"])

messages = [{"role": "system", "content": f"Answer from this note: {note}"}, {"role": "user", "content": question}]
reply = ask("chat/completions", model="chat", messages=messages, temperature=0, max_tokens=40)
print("Answer:", reply["choices"][0]["message"]["content"])
