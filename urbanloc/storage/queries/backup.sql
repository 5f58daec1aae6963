-- freeze --
set transaction isolation level repeatable read;
set local idle_in_transaction_session_timeout = 0;

-- snapshot --
select pg_export_snapshot() as id, now() as taken_at;

-- regions --
select name, prefix::text from region order by name;

-- in_place --
select count(*) from image where object_url is not null and blob is not null;

-- uploads --
select id from upload;

-- other_schemas --
select quote_ident(nspname) from pg_namespace where nspname not in ('urbanloc', 'public') and nspname !~ '^pg_';

-- has_data --
select exists (select from region) or exists (select from job) or exists (select from upload);

-- before_loading --
-- For psql. Nothing commits unless the whole dump has been read.
begin;
set local client_min_messages = warning;
lock table urbanloc.region, urbanloc.job, urbanloc.upload;
do $$ begin
    if exists (select from urbanloc.region) or exists (select from urbanloc.job) or exists (select from urbanloc.upload) then
        raise 'the workspace was given data during the restore';
    end if;
end $$;
create temporary table own_reader on commit drop as select * from urbanloc.reader;
drop schema urbanloc cascade;

-- after_loading --
insert into urbanloc.reader select * from own_reader;
commit;

-- analyze --
analyze (skip_locked);
