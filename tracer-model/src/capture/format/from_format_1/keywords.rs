//! Tells conntrack states and address types from interface names, by the field that is tested.

use std::collections::HashMap;

use serde_json::Value;

const FIELDS: [&str; 3] = ["state", "source_type", "destination_type"];

pub fn within(node: &mut Value) {
    let Some(node) = node.as_object_mut() else {
        return;
    };
    let namespaces = node
        .iter_mut()
        .flat_map(|(key, value)| match (&**key, value) {
            ("pods", Value::Array(pods)) => pods,
            ("host", host) => std::slice::from_mut(host),
            _ => &mut [],
        });
    for table in namespaces.flat_map(|namespace| items(namespace.pointer_mut("/rules/tables"))) {
        let mut fields_by_set = HashMap::new();
        if let Some(chains) = table.get_mut("chains") {
            in_rules(chains, &mut fields_by_set);
        }
        for (set, fields) in fields_by_set {
            for element in items(table.get_mut("sets").and_then(|sets| sets.get_mut(&set))) {
                let key = items(element.get_mut("key"));
                (fields.iter().zip(key)).for_each(|(field, pattern)| mark(field, pattern));
            }
        }
    }
}

/// Also gathers the fields by which each set is looked up.
fn in_rules(value: &mut Value, fields_by_set: &mut HashMap<String, Vec<Value>>) {
    if let [field, Value::Array(patterns)] = items(value.get_mut("is")) {
        return patterns.iter_mut().for_each(|pattern| mark(field, pattern));
    }
    for look_up in ["in_set", "verdict_map"] {
        if let [Value::Array(fields), Value::String(set)] = items(value.get_mut(look_up)) {
            fields_by_set.insert(set.clone(), fields.clone());
        }
    }
    match value {
        Value::Array(inner) => inner.iter_mut().for_each(|it| in_rules(it, fields_by_set)),
        Value::Object(inner) => (inner.values_mut()).for_each(|it| in_rules(it, fields_by_set)),
        _ => {}
    }
}

fn mark(field: &Value, pattern: &mut Value) {
    if FIELDS.iter().any(|known| field == known)
        && let Some(pattern) = pattern.as_object_mut()
        && let Some(word) = pattern.remove("name")
    {
        pattern.insert("keyword".to_owned(), word);
    }
}

fn items(list: Option<&mut Value>) -> &mut [Value] {
    list.and_then(Value::as_array_mut)
        .map_or(&mut [], Vec::as_mut_slice)
}
