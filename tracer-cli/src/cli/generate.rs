use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;
use tracer_report::{json_schema, manual};

use super::Arguments;
use super::output::{Output, print};

/// Print shell completions, the man page, the report's JSON Schema or the manual of causes
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(nettrace generate bash)
  nettrace generate man | man -l -
  nettrace generate schema > report.schema.json")]
pub struct Generate {
    what: What,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    Bash,
    Fish,
    Zsh,
    Man,
    Schema,
    Causes,
}

impl Generate {
    pub fn run(self, output: &Output) -> Result<ExitCode> {
        output.refuse_report_options()?;
        print(&match self.what {
            What::Bash => completions(Shell::Bash)?,
            What::Fish => completions(Shell::Fish)?,
            What::Zsh => completions(Shell::Zsh)?,
            What::Man => man_page()?,
            What::Schema => json_schema()?,
            What::Causes => manual(),
        })?;
        Ok(ExitCode::SUCCESS)
    }
}

fn completions(shell: Shell) -> Result<String> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "nettrace", &mut script);
    Ok(String::from_utf8(script)?)
}

/// One page for every command, since a node gets one file or none.
fn man_page() -> Result<String> {
    let mut command = Arguments::command().disable_help_subcommand(true);
    command.build();
    let (man, mut page) = (Man::new(command.clone()), Vec::new());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    let mut page = String::from_utf8(page)?;
    describe(&mut page, &command, None, "nettrace")?;
    Ok(page)
}

fn describe(
    page: &mut String,
    command: &clap::Command,
    parent: Option<&clap::Command>,
    name: &str,
) -> Result<()> {
    let is_top = parent.is_none();
    let own = command.clone().mut_args(|argument| {
        let mut above = parent.into_iter().flat_map(clap::Command::get_arguments);
        let is_shared = argument.is_global_set() || argument.get_id() == "help";
        let is_inherited = is_shared && above.any(|one| one.get_id() == argument.get_id());
        let is_hidden = argument.is_hide_set() || is_inherited;
        argument.hide(is_hidden)
    });
    let (man, mut sections) = (Man::new(own.clone()), Vec::new());
    if !is_top {
        *page += &format!(".SH \"{}\"\n", name.to_uppercase());
        man.render_description_section(&mut sections)?;
        man.render_synopsis_section(&mut sections)?;
    }
    if own.get_arguments().any(|argument| !argument.is_hide_set()) {
        man.render_options_section(&mut sections)?;
    }
    let sections = String::from_utf8(sections)?;
    *page += &match is_top {
        true => sections,
        false => sections
            .replace(".SH DESCRIPTION\n", "")
            .replace(".SH ", ".SS "),
    };
    if let Some(examples) = command.get_after_help() {
        let text = examples
            .to_string()
            .replace('\\', "\\e")
            .replace('-', "\\-");
        *page += &format!(".PP\n.nf\n{text}\n.fi\n");
    }
    let mut shown = command
        .get_subcommands()
        .filter(|inner| !inner.is_hide_set());
    shown.try_for_each(|inner| {
        describe(
            page,
            inner,
            Some(command),
            &format!("{name} {}", inner.get_name()),
        )
    })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    fn commands(command: clap::Command) -> Vec<clap::Command> {
        let inner = command
            .get_subcommands()
            .filter(|inner| !inner.is_hide_set());
        let inner: Vec<_> = inner.cloned().flat_map(commands).collect();
        [vec![command], inner].concat()
    }

    #[test]
    fn every_command_has_examples_that_parse() {
        let top = Arguments::command();
        for command in top
            .get_subcommands()
            .filter(|command| !command.is_hide_set())
            .chain([&top])
        {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            let examples: Vec<_> = help
                .lines()
                .filter_map(|line| Some(&line[line.find("nettrace ")?..]))
                .collect();
            assert!(!examples.is_empty(), "{command} has no example");
            for example in examples {
                let words = example
                    .split(['|', '>', ')', '#'])
                    .next()
                    .and_then(shlex::split)
                    .unwrap();
                assert!(Arguments::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }

    #[test]
    fn the_man_page_and_the_completions_have_every_option() {
        let man = man_page().unwrap().replace("\\-", "-");
        let scripts =
            [Shell::Bash, Shell::Fish, Shell::Zsh].map(|shell| completions(shell).unwrap());
        for command in commands(Arguments::command()) {
            let options = command
                .get_arguments()
                .filter(|argument| !argument.is_hide_set());
            for option in options.filter_map(clap::Arg::get_long) {
                assert!(man.contains(&format!("--{option}")), "{option}");
                assert!(
                    scripts.iter().all(|script| script.contains(option)),
                    "{option}"
                );
            }
        }
    }
}
