//! How the rows of one table become rows of another. It touches no database.

mod rows;

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use towpath_config::{ColumnMapping, Condition, TableMapping};
use towpath_wire::cause;

use crate::{
    engine::{Engine, Shape},
    filter,
    rule::{Rule, kind_of_literals},
    table::{Column, Table, TableName},
    value::{Row, Type, Value},
};

pub(crate) struct Plan {
    pub(crate) source: Table,
    pub(crate) target: TableName,
    engine: &'static dyn Engine,
    quoted: String,
    /// The target's columns that are written, and where each gets its values.
    columns: Vec<Column>,
    inputs: Vec<(Input, Rule)>,
    /// Places among `columns`. Without any, rows can only be added.
    key: Vec<usize>,
    /// What is read of the source: a column's place, and whether as its stored bytes.
    pub(crate) reads: Vec<(usize, bool)>,
    conditions: Vec<(usize, Condition)>,
    /// The constants, by their place among `columns`. They tell this source's rows from another's.
    pub(crate) scope: Vec<(usize, Value)>,
    /// What makes the target ready.
    pub(crate) changes: Vec<String>,
    /// Those make the table.
    pub(crate) is_new: bool,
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
        engine: &'static dyn Engine,
    ) -> Result<Self> {
        let (columns, inputs, key, reads, conditions, changes) = Default::default();
        let mut plan = Self {
            quoted: engine.quote_table(&target),
            engine,
            scope: Vec::new(),
            source,
            target,
            columns,
            inputs,
            key,
            reads,
            conditions,
            changes,
            is_new: existing.is_none(),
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
            outputs.push((
                plan.input(&name, &column)
                    .with_context(|| cause!("in-column", "column {column}", column = name))?,
                name,
            ));
        }
        match existing {
            Some(existing) => plan.fill(outputs, &existing, mapping)?,
            None => plan.create(outputs, mapping)?,
        }
        ensure!(
            !plan.columns.is_empty() && !plan.reads.is_empty(),
            cause!(
                "no-column-mapped",
                "none of its columns goes into {table}",
                table = plan.target
            )
        );
        for place in 0..plan.inputs.len() {
            if let Input::Constant(_) = plan.inputs[place].0 {
                let constant = plan.cell(place, &Row::new()).map_err(anyhow::Error::msg)?;
                plan.scope
                    .extend((constant != Value::Null).then_some((place, constant)));
            }
        }
        Ok(plan)
    }

    /// Has it take rows with all the source's columns, as they come over the wire.
    pub(crate) fn for_whole_rows(mut self) -> Result<Self> {
        for (place, _) in self.reads.iter().filter(|(_, raw)| *raw) {
            let Column { name, kind, .. } = &self.source.columns[*place];
            ensure!(
                matches!(kind, Type::Bytes(_)),
                cause!(
                    "already-text",
                    "{column} comes as text already; give its `encoding` in the share instead",
                    column = name
                )
            );
        }
        let inputs = self.inputs.iter_mut().filter_map(|(input, _)| {
            if let Input::Read(read) = input {
                Some(read)
            } else {
                None
            }
        });
        for read in inputs.chain(self.conditions.iter_mut().map(|(read, _)| read)) {
            *read = self.reads[*read].0;
        }
        self.reads = (0..self.source.columns.len())
            .map(|place| (place, false))
            .collect();
        Ok(self)
    }

    /// The mapping's columns in the places of those that they are made from, and the others under their own names.
    fn named_columns(&self, mapping: &TableMapping) -> Result<Vec<(String, ColumnMapping)>> {
        let ignored = mapping
            .ignore
            .iter()
            .map(|name| self.source.require(name))
            .collect::<Result<Vec<_>>>()?;
        let origin = |name: &String, column: &ColumnMapping| match column.value {
            Some(_) => Ok(None),
            None => self
                .source
                .require(column.from.as_ref().unwrap_or(name))
                .map(Some),
        };
        let mut named = Vec::new();
        for (name, column) in &mapping.columns {
            named.push((origin(name, column)?, name.clone(), column.clone()));
        }
        for (place, column) in self.source.columns.iter().enumerate() {
            let is_taken = named.iter().any(|(origin, ..)| *origin == Some(place));
            let is_replaced = mapping
                .columns
                .keys()
                .any(|name| name.eq_ignore_ascii_case(&column.name));
            if !is_taken && !is_replaced && !ignored.contains(&place) {
                named.push((Some(place), column.name.clone(), ColumnMapping::default()));
            }
        }
        named.sort_by_key(|(origin, ..)| *origin);
        Ok(named
            .into_iter()
            .map(|(_, name, column)| (name, column))
            .collect())
    }

    fn input(&mut self, name: &str, column: &ColumnMapping) -> Result<(Input, Rule)> {
        if let Some(constant) = &column.value {
            let kind = if column.is_name {
                Type::TEXT
            } else {
                kind_of_literals([constant].into_iter())
            };
            return Ok((Input::Constant(constant.clone()), Rule::new(column, kind)?));
        }
        let place = self
            .source
            .require(column.from.as_deref().unwrap_or(name))?;
        let rule = Rule::new(column, self.source.columns[place].kind.clone())?;
        Ok((
            Input::Read(self.read(place, column.encoding.is_some())),
            rule,
        ))
    }

    fn read(&mut self, place: usize, raw: bool) -> usize {
        self.reads
            .iter()
            .position(|read| *read == (place, raw))
            .unwrap_or_else(|| {
                self.reads.push((place, raw));
                self.reads.len() - 1
            })
    }

    /// The key is the constants and the source's key, so that several sources can share the table.
    fn create(
        &mut self,
        outputs: Vec<((Input, Rule), String)>,
        mapping: &TableMapping,
    ) -> Result<()> {
        let engine = self.engine;
        let names = Some(&mapping.key)
            .filter(|key| !key.is_empty())
            .or(self.source.uniques.first());
        let constants = outputs
            .iter()
            .enumerate()
            .filter(|(_, ((input, _), _))| matches!(input, Input::Constant(_)));
        self.key = constants
            .map(|(place, _)| place)
            .filter(|_| names.is_some())
            .collect();
        for name in names.into_iter().flatten() {
            let place = self.source.require(name)?;
            let is_from_it = |((input, _), _): &((Input, Rule), String)| matches!(*input, Input::Read(read) if self.reads[read].0 == place);
            self.key
                .push(outputs.iter().position(is_from_it).with_context(|| {
                    cause!(
                        "key-column-left-out",
                        "its key column {column} is left out; name another `key`",
                        column = name
                    )
                })?);
        }
        let mut definitions = Vec::new();
        for (place, (input, name)) in outputs.into_iter().enumerate() {
            engine.check_name(&name)?;
            let is_key = self.key.contains(&place);
            let (column, declared) =
                self.declare(&name, &input, if is_key { self.key.len() } else { 0 });
            definitions.push(format!(
                "{} {declared}{}",
                engine.quote(&name),
                if is_key { " NOT NULL" } else { "" }
            ));
            self.columns.push(column);
            self.inputs.push(input);
        }
        let key = Vec::from_iter(
            self.key
                .iter()
                .map(|&place| engine.quote(&self.columns[place].name)),
        );
        definitions.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
        self.changes.extend(
            self.target
                .schema
                .as_ref()
                .and_then(|schema| engine.make_schema(schema)),
        );
        self.changes.push(format!(
            "CREATE TABLE {} ({})",
            self.quoted,
            definitions.join(", ")
        ));
        Ok(())
    }

    fn fill(
        &mut self,
        outputs: Vec<((Input, Rule), String)>,
        existing: &Table,
        mapping: &TableMapping,
    ) -> Result<()> {
        let engine = self.engine;
        for (input, name) in outputs {
            let column = match existing.find(&name).map(|place| &existing.columns[place]) {
                Some(column) if column.generated => continue,
                Some(column) => column.clone(),
                // A name that the mapping spells out is more likely misspelt than new.
                None if mapping.columns.contains_key(&name) => existing
                    .require(&name)
                    .map(|place| existing.columns[place].clone())?,
                None if !mapping.add_columns => continue,
                None => {
                    let (column, declared) = self.declare(&name, &input, 0);
                    self.changes.push(format!(
                        "ALTER TABLE {} ADD {} {declared}",
                        self.quoted,
                        engine.quote(&name)
                    ));
                    column
                }
            };
            if self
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
            self.columns.push(column);
            self.inputs.push(input);
        }
        let place = |name: &String| self.columns.iter().position(|column| column.name == *name);
        let keys = Vec::from_iter(
            existing
                .uniques
                .iter()
                .filter_map(|unique| unique.iter().map(place).collect::<Option<Vec<_>>>()),
        );
        self.key = keys
            .iter()
            .find(|key| self.is_made_of_source_key(key))
            .or(keys.first())
            .cloned()
            .unwrap_or_default();
        Ok(())
    }

    pub(crate) fn shape(&self) -> Shape<'_> {
        Shape {
            table: &self.quoted,
            columns: &self.columns,
            key: &self.key,
        }
    }

    /// The source's columns that the target's key is made from.
    pub(crate) fn key_origins(&self) -> Vec<&Column> {
        self.key
            .iter()
            .filter_map(|&place| self.origin(place))
            .collect()
    }

    fn origin(&self, place: usize) -> Option<&Column> {
        if let Input::Read(read) = self.inputs[place].0 {
            Some(&self.source.columns[self.reads[read].0])
        } else {
            None
        }
    }

    /// Whether these columns are made of the source's key, all of it, and else only of constants.
    pub(crate) fn is_made_of_source_key(&self, places: &[usize]) -> bool {
        let origins = HashSet::<_>::from_iter(
            places
                .iter()
                .filter_map(|&place| Some(&self.origin(place)?.name)),
        );
        self.source
            .uniques
            .first()
            .is_some_and(|key| origins == key.iter().collect())
    }

    /// The places of the columns whose values have the type of a source column, each with that.
    pub(crate) fn unconverted(&self) -> Vec<(usize, &Column)> {
        let origins =
            (0..self.columns.len()).filter_map(|place| Some((place, self.origin(place)?)));
        origins
            .filter(|(place, origin)| self.inputs[*place].1.kind == origin.kind)
            .collect()
    }

    /// The places among `reads` that `only` looks at.
    pub(crate) fn filtered_reads(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().map(|(read, _)| *read)
    }

    /// The next column, as [`Engine::declare`] gives it.
    fn declare(&self, name: &str, input: &(Input, Rule), keys: usize) -> (Column, String) {
        let kind = match self.kind_to_make(input) {
            Type::Text(_) if keys == 0 && self.engine.is_row_full(&self.columns) => Type::TEXT,
            kind => kind,
        };
        self.engine.declare(name, &kind, keys)
    }

    /// The type of a column that is made for this input.
    fn kind_to_make(&self, (input, rule): &(Input, Rule)) -> Type {
        match input {
            Input::Read(read)
                if let origin = &self.source.columns[self.reads[*read].0]
                    && origin.kind == rule.kind =>
            {
                origin.kind_to_make()
            }
            _ => rule.kind.clone(),
        }
    }

    /// Each column that is written, with the type of what the mapping gives it.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = (&Column, &Type)> {
        self.columns
            .iter()
            .zip(self.inputs.iter().map(|(_, rule)| &rule.kind))
    }

    /// Whether keys that differ in the source can become one, as the texts `1` and `01` do in an integer.
    pub(crate) fn may_merge_keys(&self) -> bool {
        self.key.iter().any(|&place| self.may_merge(place))
    }

    fn may_merge(&self, place: usize) -> bool {
        match &self.inputs[place] {
            (Input::Constant(_), _) => false,
            (Input::Read(_), rule) => {
                let reads_text = matches!(rule.kind, Type::Text(_))
                    && !matches!(self.columns[place].kind, Type::Text(_));
                !rule.is_empty() || reads_text || rule.kind == Type::Any
            }
        }
    }
}
