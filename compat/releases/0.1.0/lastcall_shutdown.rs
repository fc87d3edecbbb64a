// Written by compat/record from the released code. If this does not compile, the API has broken.

use lastcall_shutdown::Completion;
fn Completion_complete<T: Send + 'static>(this: Completion<T>, value: T) { <Completion<T>>::complete(this, value) }
fn Completion_traits<T>(it: Completion<T>) -> impl Send + Sync where T: Send { it }
fn Completion_traits_2<T>(it: Completion<T>) -> impl Unpin + std::fmt::Debug { it }

use lastcall_shutdown::Drain;
fn Drain_Pending_can_be_built() -> Drain { Drain::Pending }
fn Drain_Done_can_be_built() -> Drain { Drain::Done }
fn Drain_NotNeeded_can_be_built() -> Drain { Drain::NotNeeded }
fn Drain_variants(it: Drain) { match it { Drain::Pending { .. } => {} Drain::Done { .. } => {} Drain::NotNeeded { .. } => {} _ => {} } }
fn Drain_traits(it: Drain) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::ExitMode;
fn ExitMode_Release_can_be_built() -> ExitMode { ExitMode::Release }
fn ExitMode_Drain_can_be_built() -> ExitMode { ExitMode::Drain }
fn ExitMode_Off_can_be_built() -> ExitMode { ExitMode::Off }
fn ExitMode_variants(it: ExitMode) { match it { ExitMode::Release { .. } => {} ExitMode::Drain { .. } => {} ExitMode::Off { .. } => {} _ => {} } }
fn ExitMode_traits(it: ExitMode) -> impl Clone + Copy + Default + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Failure;
fn Failure_new(reason: impl std::fmt::Display) -> Failure { <Failure>::new(reason) }
fn Failure_abandon(reason: impl std::fmt::Display) -> Failure { <Failure>::abandon(reason) }
fn Failure_traits(it: Failure) -> impl Clone + Eq + PartialEq + Send + Sync + Unpin + std::error::Error + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Graph;
fn Graph_new(settings: Settings) -> Graph { <Graph>::new(settings) }
fn Graph_insert<'this, T: Resource>(this: &'this Graph, spec: NodeSpec, resource: T) -> Result<Handle<T>, Refused<T>> { <Graph>::insert::<T>(this, spec, resource) }
fn Graph_enter<'this>(this: &'this Graph) -> Result<Pass<'this>, Refusal> { <Graph>::enter(this) }
fn Graph_on_shutdown<'this>(this: &'this Graph, hook: impl FnOnce() + Send + 'static) -> Result<(), Refusal> { <Graph>::on_shutdown(this, hook) }
fn Graph_callback<'this, T: Send + 'static>(this: &'this Graph, callback: impl FnOnce(Option<T>) + Send + 'static) -> Result<Completion<T>, Refusal> { <Graph>::callback::<T>(this, callback) }
fn Graph_poll<'this>(this: &'this Graph) -> bool { <Graph>::poll(this) }
fn Graph_collect<'this>(this: &'this Graph) -> bool { <Graph>::collect(this) }
fn Graph_shutdown<'this>(this: &'this Graph) -> Report { <Graph>::shutdown(this) }
fn Graph_snapshot<'this>(this: &'this Graph) -> Snapshot { <Graph>::snapshot(this) }
fn Graph_inserted<'this>(this: &'this Graph) -> u64 { <Graph>::inserted(this) }
fn Graph_traits(it: Graph) -> impl Clone + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall_shutdown::GuardWatch;
fn GuardWatch_traits(it: GuardWatch) -> impl Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Handle;
fn Handle_enter<'this, T: Resource>(this: &'this Handle<T>) -> Result<Pass<'this, T>, Refusal> { <Handle<T>>::enter(this) }
fn Handle_id<'this, T: Resource>(this: &'this Handle<T>) -> NodeId { <Handle<T>>::id(this) }
fn Handle_graph<'this, T: Resource>(this: &'this Handle<T>) -> &'this Graph { <Handle<T>>::graph(this) }
fn Handle_set_label<'this, T: Resource>(this: &'this Handle<T>, label: &str) { <Handle<T>>::set_label(this, label) }
fn Handle_release_subtree<'this, T: Resource>(this: &'this Handle<T>) -> Report { <Handle<T>>::release_subtree(this) }
fn Handle_traits<T: Resource>(it: Handle<T>) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall_shutdown::Incident;
fn Incident_node<'this>(this: &'this Incident) -> &'this NodeInfo { <Incident>::node(this) }
fn Incident_reason<'this>(this: &'this Incident) -> &'this str { <Incident>::reason(this) }
fn Incident_traits(it: Incident) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::InvalidSetting;
fn InvalidSetting_traits(it: InvalidSetting) -> impl Clone + Eq + PartialEq + Send + Sync + Unpin + std::error::Error + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::NodeId;
fn NodeId_graph(this: NodeId) -> u64 { <NodeId>::graph(this) }
fn NodeId_number(this: NodeId) -> u64 { <NodeId>::number(this) }
fn NodeId_traits(it: NodeId) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::hash::Hash + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::NodeInfo;
fn NodeInfo_graph<'this>(this: &'this NodeInfo) -> u64 { <NodeInfo>::graph(this) }
fn NodeInfo_id<'this>(this: &'this NodeInfo) -> u64 { <NodeInfo>::id(this) }
fn NodeInfo_kind<'this>(this: &'this NodeInfo) -> &'this str { <NodeInfo>::kind(this) }
fn NodeInfo_label<'this>(this: &'this NodeInfo) -> Option<&'this str> { <NodeInfo>::label(this) }
fn NodeInfo_bytes<'this>(this: &'this NodeInfo) -> u64 { <NodeInfo>::bytes(this) }
fn NodeInfo_file<'this>(this: &'this NodeInfo) -> &'this str { <NodeInfo>::file(this) }
fn NodeInfo_line<'this>(this: &'this NodeInfo) -> u32 { <NodeInfo>::line(this) }
fn NodeInfo_handles<'this>(this: &'this NodeInfo) -> usize { <NodeInfo>::handles(this) }
fn NodeInfo_parents<'this>(this: &'this NodeInfo) -> &'this [u64] { <NodeInfo>::parents(this) }
fn NodeInfo_traits(it: NodeInfo) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::NodeSpec;
fn NodeSpec_new(kind: &'static str) -> NodeSpec { <NodeSpec>::new(kind) }
fn NodeSpec_parent(this: NodeSpec, parent: NodeId) -> NodeSpec { <NodeSpec>::parent(this, parent) }
fn NodeSpec_bytes(this: NodeSpec, bytes: u64) -> NodeSpec { <NodeSpec>::bytes(this, bytes) }
fn NodeSpec_label(this: NodeSpec, label: &str) -> NodeSpec { <NodeSpec>::label(this, label) }
fn NodeSpec_site(this: NodeSpec, file: &str, line: u32) -> NodeSpec { <NodeSpec>::site(this, file, line) }
fn NodeSpec_slow(this: NodeSpec) -> NodeSpec { <NodeSpec>::slow(this) }
fn NodeSpec_watcher(this: NodeSpec) -> NodeSpec { <NodeSpec>::watcher(this) }
fn NodeSpec_on_host(this: NodeSpec) -> NodeSpec { <NodeSpec>::on_host(this) }
fn NodeSpec_traits(it: NodeSpec) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Overrun;
fn Overrun_CarryOn_can_be_built() -> Overrun { Overrun::CarryOn }
fn Overrun_EndProcess_can_be_built() -> Overrun { Overrun::EndProcess }
fn Overrun_variants(it: Overrun) { match it { Overrun::CarryOn { .. } => {} Overrun::EndProcess { .. } => {} _ => {} } }
fn Overrun_traits(it: Overrun) -> impl Clone + Copy + Default + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Pass;
fn Pass_defaults<'a>(it: Pass<'a>) -> Pass<'a, ()> { it }
fn Pass_erase<'a, T>(pass: Pass<'a, T>) -> Pass<'a> { <Pass<'a, T>>::erase(pass) }
fn Pass_traits<'a, T>(it: Pass<'a, T>) -> impl Unpin { it }
fn Pass_traits_2<'a, T>(it: Pass<'a, T>) -> impl std::panic::RefUnwindSafe + std::panic::UnwindSafe where T: std::panic::RefUnwindSafe { it }
fn Pass_traits_3<T>(it: Pass<'_, T>) -> impl std::fmt::Debug + std::ops::Deref<Target = T> { it }

use lastcall_shutdown::Refusal;
fn Refusal_ShutDown_can_be_built() -> Refusal { Refusal::ShutDown }
fn Refusal_Released_can_be_built() -> Refusal { Refusal::Released }
fn Refusal_Forked_can_be_built() -> Refusal { Refusal::Forked }
fn Refusal_Foreign_can_be_built() -> Refusal { Refusal::Foreign }
fn Refusal_variants(it: Refusal) { match it { Refusal::ShutDown { .. } => {} Refusal::Released { .. } => {} Refusal::Forked { .. } => {} Refusal::Foreign { .. } => {} _ => {} } }
fn Refusal_traits(it: Refusal) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::error::Error + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Refused;
fn Refused_refusal<T>(it: Refused<T>) -> Refusal { let Refused { refusal: field, .. } = it else { panic!() }; field }
fn Refused_resource<T>(it: Refused<T>) -> T { let Refused { resource: field, .. } = it else { panic!() }; field }
fn Refused_traits<T>(it: Refused<T>) -> impl Send where T: Send { it }
fn Refused_traits_2<T>(it: Refused<T>) -> impl Sync where T: Sync { it }
fn Refused_traits_3<T>(it: Refused<T>) -> impl Unpin where T: Unpin { it }
fn Refused_traits_4<T>(it: Refused<T>) -> impl std::panic::UnwindSafe where T: std::panic::UnwindSafe { it }
fn Refused_traits_5<T>(it: Refused<T>) -> impl std::panic::RefUnwindSafe where T: std::panic::RefUnwindSafe { it }
fn Refused_traits_6<T>(it: Refused<T>) -> impl std::error::Error + std::fmt::Debug + std::fmt::Display { it }

use lastcall_shutdown::Report;
fn Report_to_json<'this>(this: &'this Report) -> String { <Report>::to_json(this) }
fn Report_to_dot<'this>(this: &'this Report) -> String { <Report>::to_dot(this) }
fn Report_is_clean<'this>(this: &'this Report) -> bool { <Report>::is_clean(this) }
fn Report_is_complete<'this>(this: &'this Report) -> bool { <Report>::is_complete(this) }
fn Report_released<'this>(this: &'this Report) -> &'this [NodeInfo] { <Report>::released(this) }
fn Report_live_at_shutdown<'this>(this: &'this Report) -> Vec<&'this NodeInfo> { <Report>::live_at_shutdown(this) }
fn Report_abandoned<'this>(this: &'this Report) -> &'this [Incident] { <Report>::abandoned(this) }
fn Report_failed<'this>(this: &'this Report) -> &'this [Incident] { <Report>::failed(this) }
fn Report_notes<'this>(this: &'this Report) -> &'this [String] { <Report>::notes(this) }
fn Report_traits(it: Report) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::Resource;
fn Resource_implies(it: impl Resource) -> impl Send + Sync + 'static { it }
fn Resource_as_dyn(_: &dyn Resource) {}
fn Resource_drain<'this, This: Resource>(this: &'this This) -> Result<Drain, Failure> { This::drain(this) }
fn Resource_release<This: Resource>(this: This) -> Result<(), Failure> { This::release(this) }
fn Resource_release_in_place<'this, This: Resource>(this: &'this mut This) -> bool { This::release_in_place(this) }
struct LeastResource<T>(std::marker::PhantomData<fn() -> T>);
impl<T> Resource for LeastResource<T> where Self: Send + Sync + 'static { fn release(self: Self) -> Result<(), Failure> { panic!() } }
struct WholeResource<T>(std::marker::PhantomData<fn() -> T>);
impl<T> Resource for WholeResource<T> where Self: Send + Sync + 'static { fn drain(self: &Self) -> Result<Drain, Failure> { panic!() } fn release(self: Self) -> Result<(), Failure> { panic!() } fn release_in_place(self: &mut Self) -> bool { panic!() } }

use lastcall_shutdown::Settings;
fn Settings_from_env() -> Result<Settings, InvalidSetting> { <Settings>::from_env() }
fn Settings_deadline(this: Settings, deadline: std::time::Duration) -> Settings { <Settings>::deadline(this, deadline) }
fn Settings_exit_mode(this: Settings, exit_mode: ExitMode) -> Settings { <Settings>::exit_mode(this, exit_mode) }
fn Settings_overrun(this: Settings, overrun: Overrun) -> Settings { <Settings>::overrun(this, overrun) }
fn Settings_wake(this: Settings, wake: impl Fn() + Send + Sync + 'static) -> Settings { <Settings>::wake(this, wake) }
fn Settings_traits(it: Settings) -> impl Clone + Default + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall_shutdown::Snapshot;
fn Snapshot_to_json<'this>(this: &'this Snapshot) -> String { <Snapshot>::to_json(this) }
fn Snapshot_to_dot<'this>(this: &'this Snapshot) -> String { <Snapshot>::to_dot(this) }
fn Snapshot_nodes<'this>(this: &'this Snapshot) -> &'this [NodeInfo] { <Snapshot>::nodes(this) }
fn Snapshot_traits(it: Snapshot) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall_shutdown::fork_generation;
fn call_fork_generation() -> u32 { fork_generation() }

use lastcall_shutdown::interpose_exit;
interpose_exit!();

use lastcall_shutdown::keep_guard_newest;
fn call_keep_guard_newest() -> GuardWatch { keep_guard_newest() }

use lastcall_shutdown::pin_image;
fn call_pin_image(address: usize) { pin_image(address) }

use lastcall_shutdown::rearm_guard;
fn call_rearm_guard() { rearm_guard() }

use lastcall_shutdown::run_guard;
fn call_run_guard() { run_guard() }
