//! Campaigns against stand-in agents, on a clock that skips every wait.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::campaign::{Campaign, Errand, Limits, Outcomes, Watchers};
use super::conclusion::require_an_answer;
use super::conversation::{Link, Transport};
use super::spool::Spool;
use crate::fleet::absence::Absence;
use crate::fleet::protocol::{Cue, GREETING, Message, Order, Task, VERSION, line};
use crate::interrupt::Interrupt;

const LIMITS: Limits = Limits {
    connections: 16,
    deadline: Duration::from_secs(30),
};

/// Each agent behaves as the start of its pod's name says.
#[derive(Default)]
struct StandIns {
    /// Each open link holds a clone.
    open: Arc<()>,
    most_open: AtomicUsize,
    attempts: AtomicUsize,
}

impl Transport for StandIns {
    async fn open(&self, pod: &str) -> Result<Link, Absence> {
        self.attempts.fetch_add(1, Ordering::SeqCst);
        let held = Arc::clone(&self.open);
        let open = Arc::strong_count(&held) - 1;
        self.most_open.fetch_max(open, Ordering::SeqCst);
        let (near, far) = tokio::io::duplex(4096);
        tokio::spawn(act(pod.to_owned(), BufReader::new(far)));
        let (output, input) = tokio::io::split(near);
        Ok(Link {
            input: Box::pin(input),
            output: Box::pin(output),
            last_words: Box::pin(async move {
                drop(held);
                "exit code 137".to_owned()
            }),
        })
    }
}

async fn act(pod: String, mut stream: BufReader<DuplexStream>) -> std::io::Result<()> {
    let is = |kind| pod.starts_with(kind);
    if is("tunnelled") {
        std::future::pending::<()>().await;
    }
    let version = if is("newer") { "99.0.0" } else { VERSION };
    let greeting = format!("{GREETING}{version}\n");
    stream.write_all(greeting.as_bytes()).await?;
    stream.read_line(&mut String::new()).await?;
    let capture = Message::Capture { failed_at: None };
    stream.write_all(&line(&capture)?).await?;
    if is("watcher") {
        stream.write_all(&line(&Message::Armed)?).await?;
        let mut heard = String::new();
        while !heard.as_bytes().ends_with(&line(&Cue::Stop)?) {
            stream.read_line(&mut heard).await?;
        }
    }
    tokio::time::sleep(Duration::from_secs(if is("slow") { 3600 } else { 1 })).await;
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(pod.as_bytes())?;
    let mut data = gzip.finish()?;
    data.truncate(data.len() - usize::from(is("short")));
    let header = line(&Message::Data(data.len() as u64))?;
    stream.write_all(&[header, data].concat()).await?;
    if !is("killed") {
        stream.write_all(&line(&Message::Done)?).await?;
    }
    Ok(())
}

fn errands(kind: &str, number: usize) -> Vec<Errand> {
    let errand = |name: String| Errand {
        agent: Ok(name.clone()),
        order: Order {
            node: name,
            pod_ranges: Vec::new(),
            fleet_run: None,
            task: Task::Doctor,
        },
    };
    (0..number).map(|n| errand(format!("{kind}-{n}"))).collect()
}

async fn ask(agents: &StandIns, spool: &Spool, errands: &[Errand]) -> Outcomes {
    let (interrupt, nobody) = (Interrupt::never(), Watchers::default());
    let campaign = Campaign::new(agents, spool, &interrupt, LIMITS);
    campaign.ask("asking", errands, &nobody).await
}

#[tokio::test(start_paused = true)]
async fn a_thousand_nodes_and_their_witnesses_share_the_connections() {
    let (agents, spool) = (StandIns::default(), Spool::new(None, 0).unwrap());
    let interrupt = Interrupt::never();
    let campaign = Campaign::new(&agents, &spool, &interrupt, LIMITS);
    let watchers = campaign.arm(&errands("watcher", 8)).await;
    let answers = campaign
        .ask("asking", &errands("good", 1000), &watchers)
        .await;
    let witnesses = campaign.disarm(watchers).await;

    assert_eq!(agents.most_open.into_inner(), LIMITS.connections);
    assert_eq!(Arc::strong_count(&agents.open), 1);
    assert_eq!(answers.len() + witnesses.len(), 1008);
    for (node, outcome) in answers.into_iter().chain(witnesses) {
        let capture = &mut outcome.unwrap().captures[0];
        assert_eq!(std::fs::read_to_string(capture.keep()).unwrap(), node);
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_is_its_nodes_alone_and_leaves_no_capture() {
    let directory = tempfile::tempdir().unwrap();
    let spool = Spool::new(Some(directory.path()), 0).unwrap();
    let kinds = ["good", "killed", "newer", "short", "slow", "tunnelled"];
    let errands: Vec<_> = kinds.iter().flat_map(|kind| errands(kind, 1)).collect();
    let answers = ask(&StandIns::default(), &spool, &errands).await;

    let why = |node| answers[node].as_ref().err().unwrap().to_string();
    assert!(answers["good-0"].is_ok());
    assert!(why("killed-0").contains("exit code 137"));
    assert!(why("newer-0").contains("99.0.0") && why("newer-0").contains(VERSION));
    assert!(why("short-0").contains("could not be saved"));
    assert_eq!(why("slow-0"), "its agent did not finish within 30s");
    assert_eq!(why("tunnelled-0"), "exec failed: no answer in 15s");
    assert_eq!(directory.path().read_dir().unwrap().count(), 1);
}

#[tokio::test(start_paused = true)]
async fn where_exec_never_works_the_client_gives_up_and_shows_the_other_way() {
    let (agents, spool) = (StandIns::default(), Spool::new(None, 0).unwrap());
    let answers = ask(&agents, &spool, &errands("tunnelled", 1000)).await;
    let error = require_an_answer(&answers, "nettrace").unwrap_err();

    assert!(agents.attempts.into_inner() < 100);
    assert!(error.to_string().contains("nettrace replay client.capture"));
}
