//! Reports and snapshots as JSON, with a node of each kind and of each fate.

use lastcall::{Runtime, Source};
use testkit::{Case, case};

use crate::recorded;

const VARYING: &[&str] = &["pid", "graph", "id", "parents", "line", "reason", "notes"];

pub fn cases() -> Vec<Case> {
    vec![case!(reports_and_snapshots_keep_their_fields).on(&["standin"])]
}

fn reports_and_snapshots_keep_their_fields() {
    let runtime = Runtime::new();
    let context = runtime.default_device().unwrap().open().unwrap();
    let queue = context.new_queue().unwrap();
    let _buffer = queue.alloc_zeroed::<u32>(25).unwrap().with_label("a \"label\"\n");
    let _pinned = context.alloc_pinned::<u8>(7).unwrap();
    let _event = queue.record().unwrap();
    let source = Source::new().cuda_c("extern \"C\" __global__ void idle() {}");
    let _kernel = context.build(source).unwrap().kernel("idle").unwrap();
    let _failed = runtime.manage(()).release_with(|()| Err("on purpose")).finish().unwrap();
    let _abandoned = runtime.manage(()).drain_with(|()| Err("on purpose")).finish().unwrap();
    runtime.on_shutdown(|| panic!("on purpose")).unwrap();

    let parse = |text: String| serde_json::from_str(&text).unwrap();
    recorded::assert_holds("snapshot.json", parse(runtime.snapshot().to_json()), VARYING);
    recorded::assert_holds("report.json", parse(runtime.shutdown().to_json()), VARYING);
}
