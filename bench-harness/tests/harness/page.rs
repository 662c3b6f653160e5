//! The report and its plots, as Chromium shows them.

use serde_json::Value;

use crate::kit::{Folder, Running, assert_holds};

crate::tests![chromium_shows_the_report];

const MARKUP: &str =
    r#"</text></svg><img src=x onerror="alert(1)"><script>alert('2')</script>&amp;"#;

/// Measures the report at two widths, and a plot as an image. The report itself runs no script.
const INSPECTOR: &str = r#"<!DOCTYPE html>
<iframe src="report.html" width="1280"></iframe><iframe src="report.html" width="400"></iframe>
<img src="plots/pingpong-latency.svg">
<script>
onload = () => {
  const inspect = ({ contentDocument: page }) => {
    const all = selector => [...page.querySelectorAll(selector)];
    const width = page.documentElement.clientWidth;
    return {
      text: page.body.textContent,
      foreign: all("script, img, link, iframe, object, [src], [onerror]").length,
      overflows: page.documentElement.scrollWidth > width,
      plots: all("svg").filter(plot => plot.getBoundingClientRect().height > 200).length,
      tests: all("section[id]").length,
      links: all("nav a").filter(link => page.querySelector(link.hash)).length,
      winners: all("td.best").length,
    };
  };
  const found = { pages: [...document.querySelectorAll("iframe")].map(inspect), image: document.images[0].naturalWidth };
  document.body.textContent = `FOUND${JSON.stringify(found)}FOUND`;
};
</script>"#;

fn chromium_shows_the_report() {
    let folder = Folder::new();
    let mut file = folder.json("format-1.json");
    for text in [
        "/machine/cpu",
        "/results/0/provider",
        "/results/1/test",
        "/results/2/wire",
        "/skipped/0/reason",
    ] {
        *file.pointer_mut(text).unwrap() = MARKUP.into();
    }
    folder.write("odd.json", file.to_string());
    folder.run("report odd.json osu_latency.txt -o report.html --svg plots").output();
    folder.write("inspector.html", INSPECTOR);

    let options = "--headless --no-sandbox --disable-gpu --disable-background-networking \
                   --user-data-dir=profile --allow-file-access-from-files --dump-dom";
    let mut chromium = folder.command("chromium", options);
    chromium.arg("--host-resolver-rules=MAP * ~NOTFOUND").arg(folder.path("inspector.html"));
    let shown =
        Running::start(chromium.env("HOME", folder.path("")).env("TMPDIR", folder.path("")))
            .finish()
            .output();
    let found = html_escape::decode_html_entities(shown.split("FOUND").nth(1).unwrap());
    let found: Value = serde_json::from_str(&found).unwrap();

    let plots = folder.list("plots").len();
    assert!(found["image"].as_u64() > Some(400) && plots >= 6);
    for page in [&found["pages"][0], &found["pages"][1]] {
        let text = page["text"].as_str().unwrap();
        assert_holds(
            text,
            &["libfabric", "osu_latency", "Fastest: ", "spread", "cost", "Emulated with messages"],
        );
        assert!(text.matches(MARKUP).count() >= 5, "{text}");
        assert_eq!((&page["foreign"], &page["overflows"]), (&0.into(), &false.into()));
        assert!(page["plots"] == plots && page["tests"] == plots / 2 && page["links"] == plots / 2);
        assert!(page["winners"].as_u64() > Some(0));
    }
}
