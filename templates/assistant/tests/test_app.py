from app import Assistant, Home

from actors import User
from actors.client import Chat
from actors.testing import Call

ADA = User("ada")


async def new_thread(roost):
    id = await Home.named("ada").create_thread()
    return await roost.connect(Assistant, id, owner=Home.named("ada"), user=ADA)


async def say(thread, text):
    async with Chat(thread) as chat:
        await chat.send(text)
        return {part["type"]: part for part in chat.messages[-1]["parts"]}


async def test_an_answer_cites_a_file(roost):
    thread = await new_thread(roost)
    await thread.files.upload("farm.md", b"# The gate\nIts code is ZX81.")
    roost.model.will(Call("search_documents", {"query": "gate code"})).will("It is ZX81.")

    parts = await say(thread, "What is the code of the gate?")

    assert parts["source-document"]["title"] == "farm.md, The gate"


async def test_every_thread_knows_what_one_has_remembered(roost):
    roost.model.will(Call("remember", {"text": "Ada keeps hens."})).will("Noted.").will("Hens.")
    await say(await new_thread(roost), "Remember that I keep hens.")

    await say(await new_thread(roost), "What do I keep?")

    assert "Ada keeps hens." in str(roost.model.requests[-1].messages)


async def test_only_its_owner_downloads_a_file_that_the_model_wrote(roost):
    roost.model.will(Call("save_file", {"name": "list.txt", "text": "Eggs"})).will("Here it is.")

    url = (await say(await new_thread(roost), "Give me a list as a file."))["file"]["url"]

    assert (await roost.http_as(ADA).get(url)).text == "Eggs"
    assert (await roost.http_as(User("bo")).get(url)).status_code == 403


async def test_a_researcher_finds_a_file_of_the_chat(roost):
    thread = await new_thread(roost)
    await thread.files.upload("farm.md", b"# Hens\nThey eat barley.")
    roost.model.will(Call("ask_researcher", {"request": "What do hens eat?"}))
    roost.model.will(Call("search_documents", {"query": "hens eat"})).will("Barley.")
    roost.model.will("Hens eat barley.")

    parts = await say(thread, "Research what hens eat.")

    assert "They eat barley." in str(roost.model.requests[-2].messages)
    assert parts["tool-ask_researcher"]["output"] == "Barley."


async def test_the_chat_goes_on_where_python_has_no_sandbox(roost, monkeypatch):
    monkeypatch.setenv("PATH", "")
    roost.model.will(Call("run_python", {"code": "1 + 1"})).will("I cannot run that here.")

    parts = await say(await new_thread(roost), "Draw a chart.")

    assert "bubblewrap" in parts["tool-run_python"]["errorText"]
    assert parts["text"]["text"] == "I cannot run that here."
