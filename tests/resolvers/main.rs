//! Holds nettrace's models of glibc and musl to the real libraries, on seeded resolv.conf files and
//! nameservers. Both must come to the same addresses, by the same queries.

mod world;

use std::collections::BTreeSet;
use std::process::{ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Context, Result, bail, ensure};
use lab::host::{Host, Network};
use lab::library::{Client, Library};
use lab::sandbox;
use libtest_mimic::{Arguments, Trial};
use tracer_model::resolver::{Attempt, Resolver, Settings};
use world::{Sent, World};

/// Debian 12 has musl 1.2.3.
const LIBRARIES: [(Library, Resolver); 2] = [
    (Library::Glibc, Resolver::Glibc),
    (Library::Musl, Resolver::OldMusl),
];
/// The look-ups mostly wait.
const AT_ONCE: usize = 48;
const LONGEST: Duration = Duration::from_secs(5);

fn main() -> Result<ExitCode> {
    if let Some(task) = sandbox::task() {
        let (library, resolver) = LIBRARIES[task.parse::<usize>()?];
        sandbox::furnish()?;
        return compare_many(&library.client()?, resolver).map(|()| ExitCode::SUCCESS);
    }
    let trials = LIBRARIES.iter().enumerate().map(|(index, (library, _))| {
        Trial::test(
            format!("the_model_agrees_with_{library:?}").to_lowercase(),
            move || {
                let output = sandbox::run(&index.to_string(), Stdio::piped)
                    .map_err(|error| format!("{error:#}"))?;
                match output.status.success() {
                    true => Ok(()),
                    false => Err(String::from_utf8_lossy(&output.stderr).into()),
                }
            },
        )
    });
    Ok(libtest_mimic::run(&Arguments::from_args(), trials.collect()).exit_code())
}

fn compare_many(client: &Client, resolver: Resolver) -> Result<()> {
    let setting =
        |name, usual| env::var(name).map_or(Ok(usual), |it| it.parse::<u64>().context(name));
    let cases = setting("NETTRACE_RESOLVER_CASES", 300)?;
    let first = setting("NETTRACE_LAB_SEED", 0)?.wrapping_mul(cases);
    let (next, compared) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let host = Host::machine("client", Vec::new(), Network::New)?;
        host.configure("link set lo up")?;
        let mut differences = Vec::new();
        while let number = next.fetch_add(1, Ordering::Relaxed)
            && number < cases
        {
            let world = World::new(first.wrapping_add(number));
            let Some(attempts) = predict(&world, resolver) else {
                continue;
            };
            compared.fetch_add(1, Ordering::Relaxed);
            // A stalled machine makes a real library time out.
            let mut tries = (0..3).map(|_| compare(&host, client, &world, &attempts));
            if let Some(Err(difference)) = tries
                .next()
                .filter(|first| first.is_err() && tries.all(|it| it.is_err()))
            {
                differences.push(format!("{difference:#}\n{world:#?}"));
            }
        }
        anyhow::Ok(differences)
    };
    let differences: Result<Vec<_>> = thread::scope(|scope| {
        let workers = [(); AT_ONCE].map(|()| scope.spawn(work));
        workers
            .into_iter()
            .map(|worker| worker.join().expect("a worker panicked"))
            .collect()
    });
    let (differences, compared) = (differences?.concat(), compared.into_inner());
    ensure!(
        compared > cases / 2,
        "only {compared} of {cases} cases were short enough to try"
    );
    match differences.first() {
        Some(first) => bail!(
            "{} of {compared} cases differ. The first: {first}",
            differences.len()
        ),
        None => Ok(()),
    }
}

/// Each way that the look-up can go, unless one of them takes too long to try.
fn predict(world: &World, resolver: Resolver) -> Option<Vec<Attempt>> {
    let settings = Settings::read(resolver, &world.resolv_conf);
    let attempts = (0..resolver.turns(&settings)).map(|turn| {
        let attempt = resolver.look_up(&settings, world.name, turn, &|ask| Some(world.heard(ask)));
        attempt.ok().filter(|attempt| attempt.took <= LONGEST)
    });
    attempts.collect()
}

fn compare(host: &Host, client: &Client, world: &World, attempts: &[Attempt]) -> Result<()> {
    host.write("/etc/resolv.conf", &world.resolv_conf)?;
    let (servers, sent) = world.serve(host)?;
    let start = Instant::now();
    let found = BTreeSet::from_iter(client.look_up(host, world.name, 20.0));
    let took = start.elapsed();
    drop(servers);
    let sent = sent.lock().unwrap();
    let is_it = |attempt: &Attempt| {
        let heard = attempt.asked.iter().filter(|ask| world.listens_for(ask));
        found == BTreeSet::from_iter(attempt.addresses.clone())
            && *sent == BTreeSet::from_iter(heard.map(Sent::from))
            // The model claims no wait that the library does not make.
            && attempt.took <= took + Duration::from_millis(100)
    };
    ensure!(
        attempts.iter().any(is_it),
        "the library got {found:?} in {took:?}, by {sent:?}\nand the model {attempts:?}"
    );
    Ok(())
}
