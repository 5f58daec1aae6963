-- columns --
select attname, typname
from pg_attribute
join pg_type on pg_type.oid = atttypid
where attrelid = format('public.%%I', %(view)s::text)::regclass and attnum > 0
order by attnum;

-- begin --
begin isolation level repeatable read read only;
set local statement_timeout = 0;
set local idle_in_transaction_session_timeout = 0;

-- share_snapshot --
select pg_export_snapshot();

-- use_snapshot --
set transaction snapshot {snapshot};

-- picked --
(select * from {view} where (
{condition}
)) {name}

-- rows --
select * from {view} where region = %(region)s and {key} between %(first)s and %(last)s order by {key};

-- part_starts --
select id
from (select {key} as id, row_number() over (order by {key}) - 1 as before from {view} where region = %(region)s) numbered
where before > 0 and before %% %(rows)s = 0;

-- geometry_types --
select distinct substr(st_geometrytype({geometry}), 4) || case when st_ndims({geometry}) > 2 then ' Z' else '' end
from {view}
where region = %(region)s and {geometry} is not null;

-- count --
select count(*) from {view} where region = %(region)s;

-- moment --
-- The same for as long as nothing commits.
select pg_postmaster_start_time() || pg_current_snapshot()::text;

-- types --
select oid, typname from pg_type;

-- of_region --
{view} as not materialized (select * from public.{view} where region = %(region)s)

-- answer --
(with {views} select * from (
{text}
) query) answer

-- answer_header --
select * from {answer} limit 0;

-- answer_rows --
select * from {answer};

-- answer_geometry_types --
select distinct substr(st_geometrytype(shape), 4) || case when st_ndims(shape) > 2 then ' Z' else '' end
from (select {geometry}::geometry as shape from {answer}) shapes
where shape is not null;

-- answer_count --
select count(*) from {answer};
