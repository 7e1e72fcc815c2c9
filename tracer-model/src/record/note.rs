use crate::text::{HostName, Phrase, Redact, Text, list, text};

/// Something that the operator should know, and that is no fault. One that code has to tell from
/// the others is a variant of its own.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Redact)]
pub enum Note {
    Redacted,
    /// The pods that nettrace chose to probe from.
    Picked(Vec<HostName>),
    /// The last record of substance in a rotated file, and the first in the next one.
    GoesOnInAnotherFile,
    ContinuesAnotherFile,
    Remark(Text),
}

impl From<Text> for Note {
    fn from(text: Text) -> Self {
        Self::Remark(text)
    }
}

impl Phrase for Note {
    fn add_to(&self, text: &mut Text) {
        let sentence = match self {
            Self::Redacted => text!(
                "Addresses and names are stand-ins. Take the fix's commands from a report made \
                 without --redact."
            ),
            Self::Picked(pods) => {
                text!("Picked {} to probe from; --pod names another.", list(pods))
            }
            Self::GoesOnInAnotherFile => {
                text!("This capture reached its size limit, and went on in another file.")
            }
            Self::ContinuesAnotherFile => text!(
                "This capture continues an earlier file, so it holds only the latest part of the watch."
            ),
            Self::Remark(remark) => return remark.add_to(text),
        };
        sentence.add_to(text);
    }
}
