use std::path::Path;

use serde_json::Value;

/// Opens the page in headless Chromium, 700 pixels wide, runs the body of an async function in it, and returns its result.
pub fn evaluate(page: &Path, body: &str, dark: bool) -> Value {
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("index.html");
    let probe = format!(
        "<script>(async () => {{{body}}})().catch(String).then((result) =>
            document.body.dataset.result = [...new TextEncoder().encode(JSON.stringify(result))])</script>"
    );
    std::fs::write(&copy, std::fs::read_to_string(page).unwrap() + &probe).unwrap();

    let mut arguments = vec![
        format!("--user-data-dir={}", folder.path().join("profile").display()),
        format!("--blink-settings=preferredColorScheme={}", u8::from(!dark)),
    ];
    let quiet = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --window-size=700,1000 --virtual-time-budget=5000 --dump-dom";
    arguments.extend(quiet.split(' ').map(str::to_owned));
    if duct::cmd!("id", "-u").read().unwrap() == "0" {
        arguments.push("--no-sandbox".to_owned());
    }
    arguments.push(format!("file://{}", copy.display()));

    let run = |browser: &str| duct::cmd(browser, &arguments).stderr_null().read().ok();
    let browsers =
        std::env::var("CHROMIUM").unwrap_or_else(|_| "google-chrome:chromium:chromium-browser".to_owned());
    let dom = browsers.split(':').find_map(run).expect("install Chromium, or name it in CHROMIUM");
    let bytes = dom.split_once(r#"data-result=""#).expect("the script failed").1.split('"').next().unwrap();
    serde_json::from_slice(&bytes.split(',').map(|byte| byte.parse().unwrap()).collect::<Vec<u8>>()).unwrap()
}
