//! How the rows of one table become rows of another. It touches no database.

use anyhow::{Context, Result, bail, ensure};
use towpath_config::{ColumnMapping, Condition, TableMapping};

use crate::{
    engine::{Engine, Shape},
    filter,
    fit::{Misfit, fit},
    rule::{Rule, kind_of_literals},
    table::{Column, Table, TableName},
    value::{Row, Type, Value},
};

pub(crate) struct Plan {
    pub(crate) source: Table,
    pub(crate) target: TableName,
    quoted: String,
    /// The target's columns that are written, and where each gets its values.
    columns: Vec<Column>,
    inputs: Vec<(Input, Rule)>,
    /// Places among `columns`. Without any, rows can only be added.
    key: Vec<usize>,
    /// What is read of the source: a column's place, and whether as its stored bytes.
    pub(crate) reads: Vec<(usize, bool)>,
    conditions: Vec<(usize, Condition)>,
    /// What makes the target ready.
    pub(crate) changes: Vec<String>,
    pub(crate) parents: Vec<String>,
}

#[derive(Clone, PartialEq)]
enum Input {
    /// A place among `reads`.
    Read(usize),
    Constant(String),
}

impl Plan {
    /// `existing` is the target, unless it has yet to be made in `engine`.
    pub(crate) fn new(
        source: Table,
        mapping: &TableMapping,
        target: TableName,
        existing: Option<Table>,
        engine: &dyn Engine,
    ) -> Result<Self> {
        let (columns, inputs, key, reads, conditions, changes) = Default::default();
        let parents = existing.as_ref().map(|table| table.parents.clone()).unwrap_or_default();
        let mut plan = Self {
            quoted: engine.quote_table(&target),
            source,
            target,
            columns,
            inputs,
            key,
            reads,
            conditions,
            changes,
            parents,
        };
        for (name, condition) in &mapping.only {
            let column = plan.source.require(name)?;
            filter::check(condition, &plan.source.columns[column].kind)
                .with_context(|| format!("only.{name}"))?;
            let place = plan.read(column, false);
            plan.conditions.push((place, condition.clone()));
        }
        let mut outputs = Vec::new();
        for (name, column) in plan.named_columns(mapping)? {
            outputs.push((plan.input(&name, &column).with_context(|| format!("column {name}"))?, name));
        }
        match existing {
            Some(existing) => plan.fill(outputs, &existing, mapping, engine)?,
            None => plan.create(outputs, mapping, engine)?,
        }
        ensure!(
            !plan.columns.is_empty() && !plan.reads.is_empty(),
            "none of its columns goes into {}",
            plan.target
        );
        Ok(plan)
    }

    /// The mapping's columns in the places of those that they are made from, and the others under their own names.
    fn named_columns(&self, mapping: &TableMapping) -> Result<Vec<(String, ColumnMapping)>> {
        let ignored =
            mapping.ignore.iter().map(|name| self.source.require(name)).collect::<Result<Vec<_>>>()?;
        let origin = |name: &String, column: &ColumnMapping| match column.value {
            Some(_) => Ok(None),
            None => self.source.require(column.from.as_ref().unwrap_or(name)).map(Some),
        };
        let mut named = Vec::new();
        for (name, column) in &mapping.columns {
            named.push((origin(name, column)?, name.clone(), column.clone()));
        }
        for (place, column) in self.source.columns.iter().enumerate() {
            let is_taken = named.iter().any(|(origin, ..)| *origin == Some(place));
            let is_replaced = mapping.columns.keys().any(|name| name.eq_ignore_ascii_case(&column.name));
            if !is_taken && !is_replaced && !ignored.contains(&place) {
                named.push((Some(place), column.name.clone(), ColumnMapping::default()));
            }
        }
        named.sort_by_key(|(origin, ..)| *origin);
        Ok(named.into_iter().map(|(_, name, column)| (name, column)).collect())
    }

    fn input(&mut self, name: &str, column: &ColumnMapping) -> Result<(Input, Rule)> {
        if let Some(constant) = &column.value {
            return Ok((
                Input::Constant(constant.clone()),
                Rule::new(column, kind_of_literals([constant].into_iter()))?,
            ));
        }
        let place = self.source.require(column.from.as_deref().unwrap_or(name))?;
        let rule = Rule::new(column, self.source.columns[place].kind.clone())?;
        Ok((Input::Read(self.read(place, column.encoding.is_some())), rule))
    }

    fn read(&mut self, place: usize, raw: bool) -> usize {
        self.reads.iter().position(|read| *read == (place, raw)).unwrap_or_else(|| {
            self.reads.push((place, raw));
            self.reads.len() - 1
        })
    }

    /// The key is the constants and the source's key, so that several sources can share the table.
    fn create(
        &mut self,
        outputs: Vec<((Input, Rule), String)>,
        mapping: &TableMapping,
        engine: &dyn Engine,
    ) -> Result<()> {
        let names = Some(&mapping.key).filter(|key| !key.is_empty()).or(self.source.uniques.first());
        let constants =
            outputs.iter().enumerate().filter(|(_, ((input, _), _))| matches!(input, Input::Constant(_)));
        self.key = constants.map(|(place, _)| place).filter(|_| names.is_some()).collect();
        for name in names.into_iter().flatten() {
            let place = self.source.require(name)?;
            let is_from_it = |((input, _), _): &((Input, Rule), String)| matches!(*input, Input::Read(read) if self.reads[read].0 == place);
            self.key.push(
                outputs
                    .iter()
                    .position(is_from_it)
                    .with_context(|| format!("its key column {name} is left out; name another `key`"))?,
            );
        }
        let mut definitions = Vec::new();
        for (place, (input, name)) in outputs.into_iter().enumerate() {
            let is_key = self.key.contains(&place);
            let (column, declared) =
                engine.declare(&name, &input.1.kind, if is_key { self.key.len() } else { 0 });
            definitions.push(format!(
                "{} {declared}{}",
                engine.quote(&name),
                if is_key { " NOT NULL" } else { "" }
            ));
            self.columns.push(column);
            self.inputs.push(input);
        }
        let key = Vec::from_iter(self.key.iter().map(|&place| engine.quote(&self.columns[place].name)));
        definitions.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
        self.changes.extend(self.target.schema.as_ref().and_then(|schema| engine.make_schema(schema)));
        self.changes.push(format!("CREATE TABLE {} ({})", self.quoted, definitions.join(", ")));
        Ok(())
    }

    fn fill(
        &mut self,
        outputs: Vec<((Input, Rule), String)>,
        existing: &Table,
        mapping: &TableMapping,
        engine: &dyn Engine,
    ) -> Result<()> {
        for (input, name) in outputs {
            let column = match existing.find(&name).map(|place| &existing.columns[place]) {
                Some(column) if column.generated => continue,
                Some(column) => column.clone(),
                // A name that the mapping spells out is more likely misspelt than new.
                None if mapping.columns.contains_key(&name) => {
                    existing.require(&name).map(|place| existing.columns[place].clone())?
                }
                None if !mapping.add_columns => continue,
                None => {
                    let (column, declared) = engine.declare(&name, &input.1.kind, 0);
                    self.changes.push(format!(
                        "ALTER TABLE {} ADD COLUMN {} {declared}",
                        self.quoted,
                        engine.quote(&name)
                    ));
                    column
                }
            };
            if self.columns.iter().any(|earlier| earlier.name == column.name) {
                bail!("two columns go into {}; rename or `ignore` one", column.name);
            }
            self.columns.push(column);
            self.inputs.push(input);
        }
        let place = |name: &String| self.columns.iter().position(|column| column.name == *name);
        self.key =
            existing.uniques.iter().find_map(|unique| unique.iter().map(place).collect()).unwrap_or_default();
        Ok(())
    }

    pub(crate) fn shape(&self) -> Shape<'_> {
        Shape { table: &self.quoted, columns: &self.columns, key: &self.key }
    }

    /// The source's columns that the target's key is made from.
    pub(crate) fn key_origins(&self) -> Vec<&Column> {
        let read =
            |&place: &usize| if let Input::Read(read) = self.inputs[place].0 { Some(read) } else { None };
        self.key.iter().filter_map(read).map(|read| &self.source.columns[self.reads[read].0]).collect()
    }

    /// Whether keys that differ in the source can become one, as the texts `1` and `01` do in an integer.
    pub(crate) fn may_merge_keys(&self) -> bool {
        self.key.iter().any(|&place| match &self.inputs[place] {
            (Input::Constant(_), _) => false,
            (Input::Read(_), rule) => {
                let reads_text =
                    matches!(rule.kind, Type::Text(_)) && !matches!(self.columns[place].kind, Type::Text(_));
                !rule.is_empty() || reads_text || rule.kind == Type::Any
            }
        })
    }

    /// What a message calls a row that was read.
    pub(crate) fn name(&self, read: &Row) -> String {
        let keys = self.key_origins();
        let cells =
            self.reads.iter().zip(read).map(|(&(place, _), value)| (&self.source.columns[place].name, value));
        let naming = cells
            .filter(|(name, _)| keys.is_empty() || keys.iter().any(|key| key.name == **name))
            .take(keys.len().max(1));
        Vec::from_iter(naming.map(|(name, value)| format!("{name} = {}", value.brief()))).join(", ")
    }

    pub(crate) fn selects(&self, read: &Row) -> bool {
        self.conditions.iter().all(|(place, condition)| {
            filter::holds(condition, &read[*place], &self.source.columns[self.reads[*place].0].kind)
        })
    }

    /// The target's row, or why there can be none.
    pub(crate) fn map(&self, read: &Row, engine: &dyn Engine) -> Result<Row, String> {
        let cells =
            self.inputs.iter().zip(&self.columns).enumerate().map(|(place, ((input, rule), column))| {
                let value = match input {
                    Input::Read(place) => read[*place].clone(),
                    Input::Constant(text) => Value::Text(text.clone()),
                };
                let stored = rule
                    .apply(value)
                    .and_then(|value| storable(value, column, self.key.contains(&place), engine));
                stored.map_err(|(value, why)| format!("{}: {} {why}", column.name, value.brief()))
            });
        cells.collect()
    }
}

fn storable(value: Value, column: &Column, is_key: bool, engine: &dyn Engine) -> Result<Value, Misfit> {
    let value = match fit(value, &column.kind) {
        Err((Value::Text(text), _)) if engine.takes_as_written(&text, &column.kind) => Value::Text(text),
        fitted => fitted?,
    };
    match engine.objection(&value).or((is_key && value == Value::Null).then_some("cannot be part of a key")) {
        Some(why) => Err((value, why)),
        None => Ok(value),
    }
}
