//! Drives headless Chromium over its DevTools pipe. A lab has no network, so the page is offline.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
    "--user-data-dir=/run/lab/chromium",
    "--window-size=1280,2000",
];

pub struct Browser {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    events: Vec<Value>,
}

impl Browser {
    pub fn open(page: &str) -> Result<Self> {
        // The protocol is spoken on descriptors 3 and 4.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec chromium "$@" 3<&0 4>&1 >/dev/null"#, "sh"])
            .args(FLAGS)
            .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
            .envs([("HOME", "/run/lab"), ("TMPDIR", "/run/lab")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut browser = Self {
            requests: process.stdin.take().context("no stdin")?,
            replies: BufReader::new(process.stdout.take().context("no stdout")?),
            process,
            session: None,
            events: Vec::new(),
        };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }))?;
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)?["sessionId"].take());
        for domain in ["Page", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}))?;
        }
        browser.call("Page.navigate", json!({ "url": format!("file://{page}") }))?;
        lab::machine::eventually("the page has loaded", || {
            browser
                .evaluate("location.protocol + document.readyState")
                .is_ok_and(|state| state == "file:complete")
        })?;
        let heard = |method| {
            browser
                .events
                .iter()
                .filter(move |event| event["method"] == method)
        };
        let complaints: Vec<_> = heard("Log.entryAdded").collect();
        ensure!(complaints.is_empty(), "Chromium complains: {complaints:?}");
        ensure!(
            heard("Network.requestWillBeSent").count() == 1,
            "the page is not self-contained"
        );
        Ok(browser)
    }

    /// The text of each element that `selector` matches and that a reader can see.
    pub fn visible(&mut self, selector: &str) -> Result<Vec<String>> {
        let texts = self.evaluate(&format!(
            "{}.map(element => element.innerText ?? '')",
            visible(selector)
        ))?;
        Ok(serde_json::from_value(texts)?)
    }

    pub fn shows(&mut self, selector: &str, text: &str) -> Result<()> {
        let texts = self.visible(selector)?;
        ensure!(
            texts.iter().any(|one| one.contains(text)),
            "no {selector} shows {text:?}: {texts:?}"
        );
        Ok(())
    }

    pub fn style(&mut self, selector: &str, property: &str) -> Result<String> {
        let value = self.evaluate(&format!(
            "getComputedStyle({}[0])['{property}']",
            visible(selector)
        ))?;
        Ok(serde_json::from_value(value)?)
    }

    pub fn centre(&mut self, selector: &str) -> Result<(f64, f64)> {
        let of_box = "(({ x, y, width, height }) => [x + width / 2, y + height / 2])";
        let point = self.evaluate(&format!(
            "{of_box}({}[0].getBoundingClientRect())",
            visible(selector)
        ))?;
        Ok(serde_json::from_value(point)?)
    }

    /// With the mouse, so that it fails if something covers the element.
    pub fn click(&mut self, selector: &str) -> Result<()> {
        self.evaluate(&format!(
            "{}[0].scrollIntoView({{ block: 'center' }})",
            visible(selector)
        ))?;
        let (x, y) = self.centre(selector)?;
        for kind in ["mousePressed", "mouseReleased"] {
            self.call(
                "Input.dispatchMouseEvent",
                json!({ "type": kind, "x": x, "y": y, "button": "left", "clickCount": 1 }),
            )?;
        }
        Ok(())
    }

    pub fn prefer(&mut self, scheme: &str) -> Result<()> {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        self.call("Emulation.setEmulatedMedia", features).map(drop)
    }

    pub fn evaluate(&mut self, expression: &str) -> Result<Value> {
        let mut reply = self.call(
            "Runtime.evaluate",
            json!({ "expression": expression, "returnByValue": true }),
        )?;
        ensure!(
            reply["exceptionDetails"].is_null(),
            "{expression}: {}",
            reply["result"]["description"]
        );
        Ok(reply["result"]["value"].take())
    }

    fn call(&mut self, method: &str, parameters: Value) -> Result<Value> {
        let mut request = json!({ "id": 1, "method": method, "params": parameters });
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.requests.write_all(format!("{request}\0").as_bytes())?;
        loop {
            let mut bytes = Vec::new();
            self.replies.read_until(0, &mut bytes)?;
            bytes.pop().context("Chromium ended, or is not installed")?;
            let mut message: Value = serde_json::from_slice(&bytes)?;
            if message["id"] == 1 {
                ensure!(message["error"].is_null(), "{method}: {}", message["error"]);
                return Ok(message["result"].take());
            }
            self.events.push(message);
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn visible(selector: &str) -> String {
    format!(
        "[...document.querySelectorAll({})].filter(element => element.checkVisibility())",
        json!(selector)
    )
}
