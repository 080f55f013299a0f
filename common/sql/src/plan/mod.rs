//! How the rows of one table become rows of another. It touches no database.

mod rows;

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use towpath_config::{ColumnMapping, Condition, TableMapping};
use towpath_wire::cause;

use crate::{
    engine::{Engine, Shape},
    filter,
    rule::{ValueRule, kind_of_literals},
    table::{Column, Table, TableName},
    value::{Row, Type, Value},
};

pub(crate) struct MappingPlan {
    pub(crate) source: Table,
    pub(crate) target: TableName,
    dialect: &'static dyn Engine,
    quoted_target: String,
    /// The target's columns that are written, and where each gets its values.
    columns: Vec<Column>,
    inputs: Vec<(ColumnInput, ValueRule)>,
    /// Places among `columns`. Without any, rows can only be added.
    key: Vec<usize>,
    /// What is read of the source: a column's place, and whether as its stored bytes.
    pub(crate) reads: Vec<(usize, bool)>,
    conditions: Vec<(usize, Condition)>,
    /// The constants, by their place among `columns`. They tell this source's rows from another's.
    pub(crate) scope: Vec<(usize, Value)>,
    /// What makes the target ready.
    pub(crate) schema_changes: Vec<String>,
    /// Those make the table.
    pub(crate) creates_table: bool,
}

#[derive(Clone, PartialEq)]
enum ColumnInput {
    /// A place among `reads`.
    Read(usize),
    Constant(String),
}

impl MappingPlan {
    /// `existing` is the target, unless it has yet to be made in `engine`.
    pub(crate) fn new(
        source: Table,
        mapping: &TableMapping,
        target: TableName,
        existing: Option<Table>,
        dialect: &'static dyn Engine,
    ) -> Result<Self> {
        let (columns, inputs, key, reads, conditions, changes) = Default::default();
        let mut plan = Self {
            quoted_target: dialect.quote_table(&target),
            dialect,
            scope: Vec::new(),
            source,
            target,
            columns,
            inputs,
            key,
            reads,
            conditions,
            schema_changes: changes,
            creates_table: existing.is_none(),
        };
        for (name, condition) in &mapping.only {
            let column = plan.source.require(name)?;
            filter::check(condition, &plan.source.columns[column].kind)
                .with_context(|| format!("only.{name}"))?;
            let index = plan.read(column, false);
            plan.conditions.push((index, condition.clone()));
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
        for index in 0..plan.inputs.len() {
            if let ColumnInput::Constant(_) = plan.inputs[index].0 {
                let constant = plan
                    .map_value(index, &Row::new())
                    .map_err(anyhow::Error::msg)?;
                plan.scope
                    .extend((constant != Value::Null).then_some((index, constant)));
            }
        }
        Ok(plan)
    }

    /// Has it take rows with all the source's columns, as they come over the wire.
    pub(crate) fn for_whole_rows(mut self) -> Result<Self> {
        for (index, _) in self.reads.iter().filter(|(_, raw)| *raw) {
            let Column { name, kind, .. } = &self.source.columns[*index];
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
            if let ColumnInput::Read(read) = input {
                Some(read)
            } else {
                None
            }
        });
        for read in inputs.chain(self.conditions.iter_mut().map(|(read, _)| read)) {
            *read = self.reads[*read].0;
        }
        self.reads = (0..self.source.columns.len())
            .map(|index| (index, false))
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
        for (index, column) in self.source.columns.iter().enumerate() {
            let is_taken = named.iter().any(|(origin, ..)| *origin == Some(index));
            let is_replaced = mapping
                .columns
                .keys()
                .any(|name| name.eq_ignore_ascii_case(&column.name));
            if !is_taken && !is_replaced && !ignored.contains(&index) {
                named.push((Some(index), column.name.clone(), ColumnMapping::default()));
            }
        }
        named.sort_by_key(|(origin, ..)| *origin);
        Ok(named
            .into_iter()
            .map(|(_, name, column)| (name, column))
            .collect())
    }

    fn input(&mut self, name: &str, column: &ColumnMapping) -> Result<(ColumnInput, ValueRule)> {
        if let Some(constant) = &column.value {
            let kind = if column.is_name {
                Type::TEXT
            } else {
                kind_of_literals([constant].into_iter())
            };
            return Ok((
                ColumnInput::Constant(constant.clone()),
                ValueRule::new(column, kind)?,
            ));
        }
        let index = self
            .source
            .require(column.from.as_deref().unwrap_or(name))?;
        let rule = ValueRule::new(column, self.source.columns[index].kind.clone())?;
        Ok((
            ColumnInput::Read(self.read(index, column.encoding.is_some())),
            rule,
        ))
    }

    fn read(&mut self, index: usize, raw: bool) -> usize {
        self.reads
            .iter()
            .position(|read| *read == (index, raw))
            .unwrap_or_else(|| {
                self.reads.push((index, raw));
                self.reads.len() - 1
            })
    }

    /// The key is the constants and the source's key, so that several sources can share the table.
    fn create(
        &mut self,
        outputs: Vec<((ColumnInput, ValueRule), String)>,
        mapping: &TableMapping,
    ) -> Result<()> {
        let dialect = self.dialect;
        let names = Some(&mapping.key)
            .filter(|key| !key.is_empty())
            .or(self.source.uniques.first());
        let constants = outputs
            .iter()
            .enumerate()
            .filter(|(_, ((input, _), _))| matches!(input, ColumnInput::Constant(_)));
        self.key = constants
            .map(|(index, _)| index)
            .filter(|_| names.is_some())
            .collect();
        for name in names.into_iter().flatten() {
            let index = self.source.require(name)?;
            let is_from_it = |((input, _), _): &((ColumnInput, ValueRule), String)| matches!(*input, ColumnInput::Read(read) if self.reads[read].0 == index);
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
        for (index, (input, name)) in outputs.into_iter().enumerate() {
            dialect.check_name(&name)?;
            let is_key = self.key.contains(&index);
            let (column, declared) =
                self.declare(&name, &input, if is_key { self.key.len() } else { 0 });
            definitions.push(format!(
                "{} {declared}{}",
                dialect.quote(&name),
                if is_key { " NOT NULL" } else { "" }
            ));
            self.columns.push(column);
            self.inputs.push(input);
        }
        let key = Vec::from_iter(
            self.key
                .iter()
                .map(|&index| dialect.quote(&self.columns[index].name)),
        );
        definitions.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
        self.schema_changes.extend(
            self.target
                .schema
                .as_ref()
                .and_then(|schema| dialect.create_schema(schema)),
        );
        self.schema_changes.push(format!(
            "CREATE TABLE {} ({})",
            self.quoted_target,
            definitions.join(", ")
        ));
        Ok(())
    }

    fn fill(
        &mut self,
        outputs: Vec<((ColumnInput, ValueRule), String)>,
        existing: &Table,
        mapping: &TableMapping,
    ) -> Result<()> {
        let dialect = self.dialect;
        for (input, name) in outputs {
            let column = match existing.find(&name).map(|index| &existing.columns[index]) {
                Some(column) if column.generated => continue,
                Some(column) => column.clone(),
                // A name that the mapping spells out is more likely misspelt than new.
                None if mapping.columns.contains_key(&name) => existing
                    .require(&name)
                    .map(|index| existing.columns[index].clone())?,
                None if !mapping.add_columns => continue,
                None => {
                    let (column, declared) = self.declare(&name, &input, 0);
                    self.schema_changes.push(format!(
                        "ALTER TABLE {} ADD {} {declared}",
                        self.quoted_target,
                        dialect.quote(&name)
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
        let index = |name: &String| self.columns.iter().position(|column| column.name == *name);
        let keys = Vec::from_iter(
            existing
                .uniques
                .iter()
                .filter_map(|unique| unique.iter().map(index).collect::<Option<Vec<_>>>()),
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
            table: &self.quoted_target,
            columns: &self.columns,
            key: &self.key,
        }
    }

    /// The source's columns that the target's key is made from.
    pub(crate) fn key_origins(&self) -> Vec<&Column> {
        self.key
            .iter()
            .filter_map(|&index| self.origin(index))
            .collect()
    }

    fn origin(&self, index: usize) -> Option<&Column> {
        if let ColumnInput::Read(read) = self.inputs[index].0 {
            Some(&self.source.columns[self.reads[read].0])
        } else {
            None
        }
    }

    /// Whether these columns are made of the source's key, all of it, and else only of constants.
    pub(crate) fn is_made_of_source_key(&self, indexes: &[usize]) -> bool {
        let origins = HashSet::<_>::from_iter(
            indexes
                .iter()
                .filter_map(|&index| Some(&self.origin(index)?.name)),
        );
        self.source
            .uniques
            .first()
            .is_some_and(|key| origins == key.iter().collect())
    }

    /// The places of the columns whose values have the type of a source column, each with that.
    pub(crate) fn unconverted_columns(&self) -> Vec<(usize, &Column)> {
        let origins =
            (0..self.columns.len()).filter_map(|index| Some((index, self.origin(index)?)));
        origins
            .filter(|(index, origin)| self.inputs[*index].1.kind == origin.kind)
            .collect()
    }

    /// The places among `reads` that `only` looks at.
    pub(crate) fn filtered_reads(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().map(|(read, _)| *read)
    }

    /// The next column, as [`Engine::declare`] gives it.
    fn declare(
        &self,
        name: &str,
        input: &(ColumnInput, ValueRule),
        keys: usize,
    ) -> (Column, String) {
        let kind = match self.kind_to_create(input) {
            Type::Text(_) if keys == 0 && self.dialect.is_row_full(&self.columns) => Type::TEXT,
            kind => kind,
        };
        self.dialect.declare(name, &kind, keys)
    }

    /// The type of a column that is made for this input.
    fn kind_to_create(&self, (input, rule): &(ColumnInput, ValueRule)) -> Type {
        match input {
            ColumnInput::Read(read)
                if let origin = &self.source.columns[self.reads[*read].0]
                    && origin.kind == rule.kind =>
            {
                origin.kind_to_create()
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
        self.key.iter().any(|&index| self.may_merge(index))
    }

    fn may_merge(&self, index: usize) -> bool {
        match &self.inputs[index] {
            (ColumnInput::Constant(_), _) => false,
            (ColumnInput::Read(_), rule) => {
                let reads_text = matches!(rule.kind, Type::Text(_))
                    && !matches!(self.columns[index].kind, Type::Text(_));
                !rule.is_empty() || reads_text || rule.kind == Type::Any
            }
        }
    }
}
