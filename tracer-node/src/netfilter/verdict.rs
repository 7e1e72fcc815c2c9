use tracer_model::netfilter::Verdict;

use crate::platform::abi;

/// Reads an nftables verdict code. To the kernel, a reject is a drop.
pub fn verdict_from_code(code: i32) -> Verdict {
    match code {
        abi::NFT_JUMP => Verdict::Jump,
        abi::NFT_GOTO => Verdict::Goto,
        abi::NFT_RETURN => Verdict::Return,
        // The upper bits hold an errno or a queue number.
        _ => match code & 0xff {
            abi::NF_DROP => Verdict::Drop,
            abi::NF_ACCEPT => Verdict::Accept,
            abi::NF_STOLEN => Verdict::Stolen,
            abi::NF_QUEUE => Verdict::Queue,
            _ => Verdict::Continue,
        },
    }
}
