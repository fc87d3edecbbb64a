//! Writes memory by line as JSON, in schema 1. Fields are only ever added to it.

use serde_json::{Value, json};

use super::words::holder_text;
use crate::report::values::{frame, process, status};
use crate::usage::{Amount, Device, Ending, Holder, PoolUse, Row, Usage};

pub fn write(usage: &Usage) -> String {
    let document = json!({
        "schema": 1,
        "status": usage.outcome.as_ref().and_then(|outcome| outcome.status).map(status),
        "growth": usage.growth(),
        "unseen": usage.unseen,
        "devices": usage.devices.iter().map(device).collect::<Value>(),
    });
    format!("{document:#}\n")
}

fn device(device: &Device) -> Value {
    let moment = |time: f64, amount: fn(&Row) -> Amount| json!({ "seconds": time, "in_use": device.in_use(amount), "idle": device.idle(amount) });
    let failure = device.failure.as_ref().map(|failure| {
        let mut value = moment(failure.time, |row| row.at_failure);
        value["requested"] = Some(failure.bytes).filter(|&bytes| bytes != 0).into();
        value["asked_by"] = holder(&failure.asker);
        value["count"] = failure.count.into();
        value
    });
    let reading = device.reading.as_ref().map(|it| {
        json!({ "seconds": it.time, "in_use": it.used, "capacity": it.capacity, "counted": it.counted, "idle": it.idle })
    });
    let pool = |it: &PoolUse| json!({ "name": it.name, "in_use": it.in_use, "most_in_use": it.most_in_use, "reserved": it.reserved });
    let sample = |&(time, most): &(f64, u64)| json!({ "seconds": time, "most_in_use": most });
    let mut rows = Vec::from_iter(&device.rows);
    rows.sort_by_key(|row| {
        let growth = row.growth.as_ref().map(|(growth, _)| growth.bytes);
        std::cmp::Reverse((growth, !row.is_idle(), row.at_peak.bytes, row.held.bytes))
    });
    json!({
        "process": process(&device.process),
        "api": device.api,
        "number": device.number,
        "name": device.name,
        "pinned_host": device.number.is_none(),
        "ending": match device.ending {
            Ending::Running => "running",
            Ending::Teardown => "teardown",
            Ending::Killed => "killed",
        },
        "peak": moment(device.peak_time, |row| row.at_peak),
        "held": moment(device.end, |row| row.held),
        "out_of_memory": failure,
        "most_taken": device.most_taken,
        "driver": reading,
        "pools": device.pools.iter().map(pool).collect::<Value>(),
        "samples": device.samples.iter().map(sample).collect::<Value>(),
        "rows": rows.into_iter().map(row).collect::<Value>(),
    })
}

fn holder(holder: &Holder) -> Value {
    let (kind, name) = match holder {
        Holder::Line(_) => ("line", None),
        Holder::Library(name, _) => ("library", Some(*name)),
        Holder::ClosedPool(name) => ("closed-pool", Some(*name)),
        Holder::Idle(name) => ("idle", Some(*name)),
        Holder::BackwardPass => ("backward-pass", None),
        Holder::Unowned(library) => ("unowned", Some(&**library)),
        Holder::OtherStacks => ("other-stacks", None),
    };
    json!({ "kind": kind, "name": name, "frame": holder.line().map(frame), "text": holder_text(holder) })
}

fn row(row: &Row) -> Value {
    let amount = |Amount { bytes, blocks }| json!({ "bytes": bytes, "blocks": blocks });
    let growth = row.growth.as_ref().map(|(growth, frames)| {
        json!({
            "bytes": growth.bytes,
            "bytes_per_second": growth.bytes_per_second,
            "freed_at_end": growth.is_freed_at_end,
            "frames": frames.iter().map(frame).collect::<Value>(),
        })
    });
    json!({
        "holder": holder(&row.holder),
        "growth": growth,
        "levelled_off": row.levelled_off,
        "peak": amount(row.at_peak),
        "held": amount(row.held),
        "out_of_memory": amount(row.at_failure),
        "history": row.history,
    })
}
