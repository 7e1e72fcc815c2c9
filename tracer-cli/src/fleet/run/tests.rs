//! Runs against stand-in agents, on a clock that skips every wait.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, DuplexStream};

use super::absences::require_an_answer;
use super::dispatcher::{Assignment, Dispatcher, Limits, Outcomes, Watchers};
use super::spool::Spool;
use crate::fleet::absence::Absence;
use crate::fleet::protocol::{Control, GREETING, Message, Order, VERSION, line};
use crate::fleet::transport::{AgentStreams, Transport};
use crate::interrupt::Interrupt;

const LIMITS: Limits = Limits {
    connections: 16,
    deadline: Duration::from_secs(30),
};

/// Each agent behaves as the start of its pod's name says.
#[derive(Default)]
struct StandIns {
    /// Each open connection holds a clone.
    open: Arc<()>,
    most_open: AtomicUsize,
    attempts: AtomicUsize,
}

impl Transport for StandIns {
    async fn open(&self, pod: &str) -> Result<AgentStreams, Absence> {
        self.attempts.fetch_add(1, Ordering::SeqCst);
        let held = Arc::clone(&self.open);
        let open = Arc::strong_count(&held) - 1;
        self.most_open.fetch_max(open, Ordering::SeqCst);
        let (near, far) = tokio::io::duplex(4096);
        tokio::spawn(act(pod.to_owned(), BufReader::new(far)));
        let (output, input) = tokio::io::split(near);
        Ok(AgentStreams {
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
    let capture = Message::Capture;
    stream.write_all(&line(&capture)?).await?;
    if is("watcher") {
        stream.write_all(&line(&Message::Armed)?).await?;
        let mut heard = String::new();
        while !heard.as_bytes().ends_with(&line(&Control::Stop)?) {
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

fn assignments(kind: &str, number: usize) -> Vec<Assignment> {
    let assignment = |name: String| Assignment {
        agent: Ok(name.clone()),
        order: Order {
            node: name.into(),
            ..Order::default()
        },
    };
    (0..number)
        .map(|n| assignment(format!("{kind}-{n}")))
        .collect()
}

async fn ask(agents: &StandIns, spool: &Spool, assignments: &[Assignment]) -> Outcomes {
    let (interrupt, nobody) = (Interrupt::never(), Watchers::default());
    let dispatcher = Dispatcher::new(agents, spool, &interrupt, LIMITS);
    dispatcher.ask("asking", assignments, &nobody).await
}

#[tokio::test(start_paused = true)]
async fn a_thousand_nodes_and_their_watchers_share_the_connections() {
    let (agents, spool) = (StandIns::default(), Spool::new(None, 0).unwrap());
    let interrupt = Interrupt::never();
    let dispatcher = Dispatcher::new(&agents, &spool, &interrupt, LIMITS);
    let watchers = dispatcher.arm(&assignments("watcher", 8)).await;
    let answers = dispatcher
        .ask("asking", &assignments("good", 1000), &watchers)
        .await;
    let watches = dispatcher.disarm(watchers).await;

    assert_eq!(agents.most_open.into_inner(), LIMITS.connections);
    assert_eq!(Arc::strong_count(&agents.open), 1);
    assert_eq!(answers.len() + watches.len(), 1008);
    for (node, outcome) in answers.into_iter().chain(watches) {
        let capture = &outcome.unwrap().captures[0];
        assert_eq!(std::fs::read_to_string(capture.path()).unwrap(), *node);
    }
}

#[tokio::test(start_paused = true)]
async fn each_failure_is_its_nodes_alone_and_leaves_no_capture() {
    let directory = tempfile::tempdir().unwrap();
    let spool = Spool::new(Some(directory.path()), 0).unwrap();
    let kinds = ["good", "killed", "newer", "short", "slow", "tunnelled"];
    let assignments: Vec<_> = kinds.iter().flat_map(|kind| assignments(kind, 1)).collect();
    let answers = ask(&StandIns::default(), &spool, &assignments).await;

    let why = |node: &str| answers[node].as_ref().err().unwrap().to_string();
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
    let answers = ask(&agents, &spool, &assignments("tunnelled", 1000)).await;
    let error = require_an_answer(&answers, "nettrace").unwrap_err();

    assert!(agents.attempts.into_inner() < 100);
    assert!(error.to_string().contains("nettrace replay client.capture"));
}
