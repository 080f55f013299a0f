//! Builds a [`MappingPlan`] from a table's mapping, and refuses a mapping that cannot work.

use anyhow::{Context, Result, bail, ensure};
use towpath_config::{ColumnMapping, TableMapping};
use towpath_wire::cause;

use super::filter;
use super::plan::{ColumnFiller, ColumnInput, MappingPlan, SourceRead};
use super::rule::{ValueRule, kind_of_literals};
use crate::dialect::{Dialect, join_sql};
use crate::table::{Column, Table, TableName};
use crate::value::{ColumnType, Row, Value};

/// A target column that the mapping fills.
struct PlannedColumn {
    name: String,
    filler: ColumnFiller,
}

/// A target column's name and settings, before they are checked.
struct NamedColumnMapping {
    /// The index of the source column that fills it. `None` for a constant.
    origin: Option<usize>,
    name: String,
    mapping: ColumnMapping,
}

/// Plans how the rows of `source` go into `target`, a table in a database of this dialect.
///
/// `existing` describes the target. If that is `None`, the plan creates the table.
pub fn build(
    source: Table,
    mapping: &TableMapping,
    target: TableName,
    existing: Option<Table>,
    dialect: &'static dyn Dialect,
) -> Result<MappingPlan> {
    let mut plan = MappingPlan {
        quoted_target: dialect.quote_table(&target),
        source,
        target,
        dialect,
        columns: Vec::new(),
        fillers: Vec::new(),
        key: Vec::new(),
        reads: Vec::new(),
        conditions: Vec::new(),
        scope: Vec::new(),
        schema_changes: Vec::new(),
        creates_table: existing.is_none(),
    };
    add_conditions(&mut plan, mapping)?;
    let mut outputs = Vec::new();
    for NamedColumnMapping { name, mapping, .. } in column_mappings(&plan.source, mapping)? {
        let filler = plan_filler(&mut plan, &name, &mapping)
            .with_context(|| cause!("in-column", "column {column}", column = name))?;
        outputs.push(PlannedColumn { name, filler });
    }
    match existing {
        Some(existing) => use_existing_table(&mut plan, outputs, &existing, mapping)?,
        None => create_table(&mut plan, outputs, mapping)?,
    }
    ensure!(
        !plan.columns.is_empty() && !plan.reads.is_empty(),
        cause!(
            "no-column-mapped",
            "none of its columns goes into {table}",
            table = plan.target
        )
    );
    add_scope(&mut plan)?;
    Ok(plan)
}

fn add_conditions(plan: &mut MappingPlan, mapping: &TableMapping) -> Result<()> {
    for (name, condition) in &mapping.only {
        let column = plan.source.require(name)?;
        filter::check(condition, &plan.source.columns[column].kind)
            .with_context(|| format!("only.{name}"))?;
        let read = add_read(
            plan,
            SourceRead {
                column,
                is_raw: false,
            },
        );
        plan.conditions.push((read, condition.clone()));
    }
    Ok(())
}

/// Puts the constants that are not NULL into the scope, with the values that the target stores.
fn add_scope(plan: &mut MappingPlan) -> Result<()> {
    for index in 0..plan.fillers.len() {
        if let ColumnInput::Constant(_) = plan.fillers[index].input {
            let constant = plan
                .map_value(index, &Row::new())
                .map_err(anyhow::Error::msg)?;
            if constant != Value::Null {
                plan.scope.push((index, constant));
            }
        }
    }
    Ok(())
}

/// Adds a value to the source row, unless that has it already. Returns its index there.
fn add_read(plan: &mut MappingPlan, read: SourceRead) -> usize {
    if let Some(index) = plan.reads.iter().position(|known| *known == read) {
        return index;
    }
    plan.reads.push(read);
    plan.reads.len() - 1
}

/// Lists the target's columns: the constants first, and then the others in the order of their
/// source columns.
///
/// A source column that the mapping does not mention goes into a column of the same name.
fn column_mappings(source: &Table, mapping: &TableMapping) -> Result<Vec<NamedColumnMapping>> {
    let ignored = mapping
        .ignore
        .iter()
        .map(|name| source.require(name))
        .collect::<Result<Vec<_>>>()?;
    let mut columns = Vec::new();
    for (name, column) in &mapping.columns {
        let origin = match column.value {
            Some(_) => None,
            None => Some(source.require(column.from.as_ref().unwrap_or(name))?),
        };
        columns.push(NamedColumnMapping {
            origin,
            name: name.clone(),
            mapping: column.clone(),
        });
    }
    for (index, column) in source.columns.iter().enumerate() {
        let is_used = columns.iter().any(|named| named.origin == Some(index));
        let is_replaced = mapping
            .columns
            .keys()
            .any(|name| name.eq_ignore_ascii_case(&column.name));
        if !is_used && !is_replaced && !ignored.contains(&index) {
            columns.push(NamedColumnMapping {
                origin: Some(index),
                name: column.name.clone(),
                mapping: ColumnMapping::default(),
            });
        }
    }
    columns.sort_by_key(|named| named.origin);
    Ok(columns)
}

fn plan_filler(
    plan: &mut MappingPlan,
    name: &str,
    mapping: &ColumnMapping,
) -> Result<ColumnFiller> {
    if let Some(constant) = &mapping.value {
        let kind = if mapping.is_name {
            ColumnType::TEXT
        } else {
            kind_of_literals([constant].into_iter())
        };
        return Ok(ColumnFiller {
            input: ColumnInput::Constant(constant.clone()),
            rule: ValueRule::new(mapping, kind)?,
        });
    }
    let column = plan
        .source
        .require(mapping.from.as_deref().unwrap_or(name))?;
    let rule = ValueRule::new(mapping, plan.source.columns[column].kind.clone())?;
    let is_raw = mapping.encoding.is_some();
    let read = add_read(plan, SourceRead { column, is_raw });
    Ok(ColumnFiller {
        input: ColumnInput::Read(read),
        rule,
    })
}

/// Plans a target that does not exist yet.
fn create_table(
    plan: &mut MappingPlan,
    outputs: Vec<PlannedColumn>,
    mapping: &TableMapping,
) -> Result<()> {
    let dialect = plan.dialect;
    plan.key = key_of_new_table(plan, &outputs, mapping)?;
    let mut definitions = Vec::new();
    for (index, PlannedColumn { name, filler }) in outputs.into_iter().enumerate() {
        dialect.check_name(&name)?;
        let is_key = plan.key.contains(&index);
        let key_length = if is_key { plan.key.len() } else { 0 };
        let (column, declared) = declare(plan, &name, &filler, key_length);
        let constraint = if is_key { " NOT NULL" } else { "" };
        definitions.push(format!("{} {declared}{constraint}", dialect.quote(&name)));
        plan.columns.push(column);
        plan.fillers.push(filler);
    }
    if !plan.key.is_empty() {
        let names = plan
            .key
            .iter()
            .map(|&index| dialect.quote(&plan.columns[index].name));
        definitions.push(format!("PRIMARY KEY ({})", join_sql(names, ", ")));
    }
    if let Some(schema) = &plan.target.schema {
        plan.schema_changes.extend(dialect.create_schema(schema));
    }
    plan.schema_changes.push(format!(
        "CREATE TABLE {} ({})",
        plan.quoted_target,
        definitions.join(", ")
    ));
    Ok(())
}

/// The key of a new table, as indexes into `outputs`. It is empty if the source has no key.
///
/// The key is the constants followed by the source's key, so that several sources can share the
/// table.
fn key_of_new_table(
    plan: &MappingPlan,
    outputs: &[PlannedColumn],
    mapping: &TableMapping,
) -> Result<Vec<usize>> {
    let source_key = if mapping.key.is_empty() {
        plan.source.uniques.first()
    } else {
        Some(&mapping.key)
    };
    let Some(source_key) = source_key else {
        return Ok(Vec::new());
    };
    let is_constant =
        |&index: &usize| matches!(outputs[index].filler.input, ColumnInput::Constant(_));
    let mut key = Vec::from_iter((0..outputs.len()).filter(is_constant));
    for name in source_key {
        let column = plan.source.require(name)?;
        let is_filled_from_it = |output: &PlannedColumn| match output.filler.input {
            ColumnInput::Read(read) => plan.reads[read].column == column,
            ColumnInput::Constant(_) => false,
        };
        let index = outputs
            .iter()
            .position(is_filled_from_it)
            .with_context(|| {
                cause!(
                    "key-column-left-out",
                    "its key column {column} is left out; name another `key`",
                    column = name
                )
            })?;
        key.push(index);
    }
    Ok(key)
}

/// Plans a target that exists. Columns that it lacks are added, if the mapping allows that.
fn use_existing_table(
    plan: &mut MappingPlan,
    outputs: Vec<PlannedColumn>,
    existing: &Table,
    mapping: &TableMapping,
) -> Result<()> {
    for PlannedColumn { name, filler } in outputs {
        let column = match existing.find(&name).map(|index| &existing.columns[index]) {
            Some(column) if column.generated => continue,
            Some(column) => column.clone(),
            // A name that the mapping gives explicitly is more likely misspelt than new. `require`
            // fails with a list of the table's columns.
            None if mapping.columns.contains_key(&name) => {
                existing.columns[existing.require(&name)?].clone()
            }
            None if !mapping.add_columns => continue,
            None => {
                let (column, declared) = declare(plan, &name, &filler, 0);
                plan.schema_changes.push(format!(
                    "ALTER TABLE {} ADD {} {declared}",
                    plan.quoted_target,
                    plan.dialect.quote(&name)
                ));
                column
            }
        };
        if plan
            .columns
            .iter()
            .any(|earlier| earlier.name == column.name)
        {
            bail!(cause!(
                "two-columns-into-one",
                "two columns go into {column}; rename or `ignore` one",
                column = column.name
            ));
        }
        plan.columns.push(column);
        plan.fillers.push(filler);
    }
    plan.key = key_of_existing_table(plan, existing);
    Ok(())
}

/// Chooses among the unique keys that the plan fills completely: the one that is made of the
/// source's key, or else the first.
fn key_of_existing_table(plan: &MappingPlan, existing: &Table) -> Vec<usize> {
    let index_of = |name: &String| plan.columns.iter().position(|column| column.name == *name);
    let filled_keys: Vec<Vec<usize>> = existing
        .uniques
        .iter()
        .filter_map(|unique| unique.iter().map(index_of).collect())
        .collect();
    let preferred = filled_keys
        .iter()
        .find(|key| plan.is_made_of_source_key(key));
    preferred
        .or(filled_keys.first())
        .cloned()
        .unwrap_or_default()
}

/// Declares a new column that follows those planned so far. See [`Dialect::declare`].
fn declare(
    plan: &MappingPlan,
    name: &str,
    filler: &ColumnFiller,
    key_length: usize,
) -> (Column, String) {
    let kind = match kind_to_create(plan, filler) {
        ColumnType::Text(_) if key_length == 0 && plan.dialect.is_row_full(&plan.columns) => {
            ColumnType::TEXT
        }
        kind => kind,
    };
    plan.dialect.declare(name, &kind, key_length)
}

/// The type of a new column for this filler's values.
fn kind_to_create(plan: &MappingPlan, filler: &ColumnFiller) -> ColumnType {
    if let ColumnInput::Read(read) = filler.input {
        let origin = plan.read_column(read);
        if origin.kind == filler.rule.kind {
            return origin.kind_to_create();
        }
    }
    filler.rule.kind.clone()
}
