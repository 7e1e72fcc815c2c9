//! The measurements behind `docs/performance.md`. They print figures and judge nothing, but for
//! checking that what they timed gave the right answer.

mod fleet;
mod flood;
mod joining;
mod measure;
mod overhead;
mod pods;
mod scale;
mod speed;
mod verdict;
mod watch;

use std::process::{ExitCode, Stdio};

use anyhow::{Context, Result, bail};
use lab::cluster::{Lab, Shape};
use lab::plan::Family;
use lab::proxy::Mode;
use lab::sandbox;
use lab::wiring::Wiring;

fn main() -> Result<ExitCode> {
    let Some(task) = sandbox::task() else {
        let task = std::env::args().skip(1).collect::<Vec<_>>().join(" ");
        let ended_well = sandbox::run(&task, Stdio::inherit)?.status.success();
        return Ok(ExitCode::from(u8::from(!ended_well)));
    };
    sandbox::furnish()?;
    // The monitor's volume.
    std::fs::create_dir("/run/nettrace")?;
    let lab = |mode, remote_backend| {
        Lab::build(
            0,
            mode,
            Family::V4,
            Shape {
                remote_backend,
                ..Shape::default()
            },
        )
    };
    match task.split(' ').collect::<Vec<_>>()[..] {
        ["overhead"] => overhead::run(&mut lab(Mode::Nftables, false)?)?,
        ["speed"] => speed::run(&mut lab(Mode::Nftables, false)?)?,
        ["scale"] => {
            println!("| Mode | Size | Healthy | Broken | doctor | doctor, every Service |");
            for mode in [Mode::Nftables, Mode::IptablesNft, Mode::IptablesLegacy] {
                scale::run(&mut lab(mode, false)?)?;
            }
        }
        ["pods"] => {
            println!("| Pods | 100 | 1,000 | Ratio | CPU |");
            for routed in [false, true] {
                let wiring = Wiring {
                    routed,
                    ..Wiring::default()
                };
                let shape = Shape {
                    wiring,
                    ..Shape::default()
                };
                pods::run(&Lab::build(0, Mode::Nftables, Family::V4, shape)?, wiring)?;
            }
        }
        ["routes"] => {
            println!("| Mode | Size | Healthy | Broken | doctor |");
            scale::with_routes_and_sets(&lab(Mode::IptablesNft, true)?)?;
        }
        ["flood", seconds] => {
            let seconds = seconds.parse().context("the flood's length")?;
            flood::run(&mut lab(Mode::Nftables, false)?, seconds)?;
        }
        ["watch", seconds] => watch::run(
            &mut lab(Mode::Nftables, false)?,
            seconds.parse().context("its length")?,
        )?,
        ["join"] => joining::run(&mut lab(Mode::IptablesNft, true)?)?,
        ["fleet"] => fleet::run(&mut lab(Mode::IptablesNft, false)?)?,
        _ => bail!("there is no benchmark {task:?}"),
    }
    Ok(ExitCode::SUCCESS)
}
