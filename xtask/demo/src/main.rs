//! What `cargo xtask demo` runs.

use segmeta_demo::Workload;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    anyhow::ensure!(std::env::args_os().len() == 1, "the demo takes no arguments");
    segmeta_demo::run(Workload { writers: 64, rounds: 16 }, &mut std::io::stdout()).await
}
