//! Lays text out for a terminal. Everything passes through [`printable`] on its way in.

use std::fmt::Write;

use anstyle::{AnsiColor, Style};
use textwrap::core::display_width;
use textwrap::{Options, WordSeparator, WordSplitter};

pub const WIDTH: usize = 100;
const LABEL_WIDTH: usize = 14;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const GOOD: Style = AnsiColor::Green.on_default().bold();
pub const BAD: Style = AnsiColor::Red.on_default().bold();
pub const UNSURE: Style = AnsiColor::Yellow.on_default().bold();
pub const COMMAND: Style = AnsiColor::Cyan.on_default();

pub fn acts_on_a_terminal(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    c.is_control() || reorders
}

/// Spells out what a terminal would act on. Names, comments and log lines come from strangers.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if acts_on_a_terminal(c) {
            safe.extend(c.escape_default())
        } else {
            safe.push(c)
        }
    }
    safe
}

/// Cuts or pads `text` to `width` columns.
pub fn cell(text: &str, width: usize) -> String {
    let text = shortened(&printable(text), width);
    let padding = width.saturating_sub(display_width(&text));
    text + &" ".repeat(padding)
}

pub fn shortened(text: &str, width: usize) -> String {
    let mut text = text.to_owned();
    if display_width(&text) > width {
        while display_width(&text) >= width && text.pop().is_some() {}
        text.push('…');
    }
    text
}

#[derive(Default)]
pub struct Page(String);

impl Page {
    /// Wraps `text` to the right of `margin`, which is printable already.
    pub fn paragraph(&mut self, margin: &str, margin_style: Style, text: &str, style: Style) {
        let indent = display_width(margin);
        let options = Options::new(WIDTH.saturating_sub(indent).max(20))
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        for (index, line) in textwrap::wrap(&printable(text), options).iter().enumerate() {
            let margin = if index == 0 { margin } else { "" };
            let padding = " ".repeat(indent - display_width(margin));
            let _ = writeln!(
                self.0,
                "{margin_style}{margin}{margin_style:#}{padding}{style}{line}{style:#}"
            );
        }
    }

    /// The items under one label, each starting a line.
    pub fn field(
        &mut self,
        label: &str,
        items: impl IntoIterator<Item = impl AsRef<str>>,
        style: Style,
    ) {
        for (index, item) in items.into_iter().enumerate() {
            self.paragraph(
                &Self::margin(if index == 0 { label } else { "" }),
                BOLD,
                item.as_ref(),
                style,
            );
        }
    }

    /// Shell commands, broken only where a backslash keeps them fit to paste.
    pub fn commands(&mut self, label: &str, commands: &[String], style: Style) {
        let lines = commands
            .iter()
            .flat_map(|command| continued(&printable(command), WIDTH - LABEL_WIDTH));
        for (index, line) in lines.enumerate() {
            let margin = Self::margin(if index == 0 { label } else { "" });
            let _ = writeln!(self.0, "{BOLD}{margin}{BOLD:#}{style}{line}{style:#}");
        }
    }

    /// A table's row, of cells that [`cell`] has made, with `gap` before each.
    pub fn row(&mut self, gap: &str, cells: impl Iterator<Item = (String, Style)>) {
        let mut cells: Vec<_> = cells.collect();
        if let Some((last, _)) = cells.last_mut() {
            last.truncate(last.trim_end().len());
        }
        let styled = cells
            .iter()
            .map(|(text, style)| format!("{gap}{style}{text}{style:#}"));
        let _ = writeln!(self.0, "{}", styled.collect::<String>());
    }

    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    pub fn finish(self) -> String {
        self.0.trim_end().to_owned() + "\n"
    }

    fn margin(label: &str) -> String {
        cell(&format!("  {label}"), LABEL_WIDTH)
    }
}

fn continued(command: &str, width: usize) -> Vec<String> {
    let mut quote = None;
    let words = command.split(|c| {
        quote = match quote {
            None if c == '\'' || c == '"' => Some(c),
            Some(open) if open == c => None,
            unchanged => unchanged,
        };
        c == ' ' && quote.is_none()
    });
    let mut lines: Vec<String> = Vec::new();
    for word in words {
        match lines.last_mut() {
            Some(line) if line.len() + word.len() + " ".len() + " \\".len() <= width => {
                *line += &format!(" {word}")
            }
            Some(line) => {
                *line += " \\";
                lines.push(format!("  {word}"));
            }
            None => lines.push(word.to_owned()),
        }
    }
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_reordering_marks_become_text() {
        assert_eq!(
            printable("a\u{1b}[2J\n\u{9b}\u{202e}é"),
            "a\\u{1b}[2J\\n\\u{9b}\\u{202e}é"
        );
    }

    #[test]
    fn a_command_is_never_broken_inside_quotes() {
        assert_eq!(
            continued("nft add 'a b c d' rule", 16),
            ["nft add \\", "  'a b c d' \\", "  rule"]
        );
    }
}
