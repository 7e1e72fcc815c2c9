pub mod files;
pub mod kubernetes;
pub mod modules;
pub mod netns;
pub mod process;
