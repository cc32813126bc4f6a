"""The main path in Firefox."""

from tests.support.world import HOLD
from tests.web.firefox import Firefox
from tests.web.support import EDIT


def test_watch_comment_follow_up_compare_merge_and_undo(world, site):
    with Firefox.started(world.root / "profile") as fox:
        fox.call("Navigate", url=site.url)
        fox.find("main", "No jobs yet")
        prompt = f"$ {EDIT}\n$ {HOLD}\n$ echo 'Spelled **five** out.'"
        job = world.start(prompt, agent="scripted", name="spell", checks=["grep five app.txt"])
        fox.click("#group-running .name")
        fox.find("#activity", "holding")
        fox.find(".text.ins", "five")
        world.release(world.job(job.id))
        fox.find(".markdown strong", "five")
        fox.find("#verdict", "Ready to merge")

        fox.click(".number.ins button")
        fox.type(".thread textarea", "Six too.")
        fox.call("Refresh")
        fox.click("button", "Save comment")
        fox.find(".thread p", "Six too.")
        fox.click("#follow-up")
        fox.type("#follow-up-dialog textarea", "$ sed -i 's/^6$/six/' app.txt")
        fox.click("#follow-up-dialog .primary")
        fox.find(".text.ins", "six")
        assert site.get(f"/jobs/{job.id}/text", part="prompt", run=1).text.endswith("Six too.")

        fox.call("Navigate", url=site.compare_url(job))
        fox.find(".standing", "Ready to merge")
        fox.find(".text.ins", "six")
        fox.call("Back")
        fox.find("#verdict", "Ready to merge")
        fox.click("#merge")
        fox.click("button", "Confirm merge")
        fox.find("#outcome", "Merged into main")
        assert "4\nfive\nsix\n7" in world.read("app.txt")
        fox.click("#undo")
        fox.click("button", "Confirm undo")
        fox.find("#verdict", "Ready to merge")
        assert "five" not in world.read("app.txt")
