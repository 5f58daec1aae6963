-- exists --
select to_regclass('urbanloc.migration') is not null;

-- take_turn --
-- For processes that open a new database at once.
select pg_advisory_xact_lock(hashtext('urbanloc.migration'));

-- prepare --
create schema if not exists urbanloc;
create table if not exists urbanloc.migration (
    number integer primary key,
    applied_at timestamptz not null default now()
);

-- applied --
select number from urbanloc.migration;

-- record --
insert into urbanloc.migration (number) values (%(number)s);

-- views --
-- The views that users query, with their comments.
select distinct view.relname as name, obj_description(view.oid, 'pg_class') as description
from pg_class view
join pg_rewrite rule on rule.ev_class = view.oid
join pg_depend dependency on dependency.objid = rule.oid and dependency.classid = 'pg_rewrite'::regclass
join pg_class source on source.oid = dependency.refobjid
where view.relnamespace = 'public'::regnamespace and source.relnamespace = 'urbanloc'::regnamespace
  and pg_has_role(view.relowner, 'usage')
order by 1;
